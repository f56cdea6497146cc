"""A backend-independent drawing of boxes and labels, and its compact rendering as SVG."""

from collections import defaultdict
from dataclasses import dataclass, field
from html import escape
from itertools import pairwise
from typing import Literal, NamedTuple

SANS_SERIF = "system-ui,Segoe UI,Helvetica,Arial,sans-serif"


class Font(NamedTuple):
    """A text style.

    Attributes:
        size: In pixels.
        color: A CSS color.
        anchor: The part of the text that is at a label's `x`.
        bold: Whether the weight is bold.
        pitch: If not 0, the font is monospaced and its characters are exactly this many pixels apart.
    """

    size: float
    color: str
    anchor: Literal["start", "middle", "end"] = "start"
    bold: bool = False
    pitch: int = 0


class TextLabel(NamedTuple):
    """One line of text, positioned in pixels."""

    x: int
    baseline: int
    text: str


class Box(NamedTuple):
    """A filled rectangle, positioned in pixels by its top left corner."""

    x: int
    y: int
    width: int
    height: int


@dataclass
class Drawing:
    """Boxes by color and labels by font, in pixels from the top left corner.

    Attributes:
        color_order: Every color that a box may have, from the bottom layer to the top.
    """

    color_order: tuple[str, ...]
    width: int = 0
    height: int = 0
    boxes: dict[str, list[Box]] = field(default_factory=lambda: defaultdict(list))
    labels: dict[Font, list[TextLabel]] = field(default_factory=lambda: defaultdict(list))

    def add_box(self, color: str, x: int, y: int, width: int, height: int) -> None:
        """Add a rectangle, unless it is empty."""
        if width > 0 and height > 0:
            self.boxes[color].append(Box(x, y, width, height))

    def add_label(self, font: Font, x: int, baseline: int, text: str) -> None:
        """Add a line of text."""
        self.labels[font].append(TextLabel(x, baseline, text))

    def get_layers(self) -> list[tuple[str, list[Box]]]:
        """Return each color with its boxes, from the bottom layer to the top."""
        return [(color, self.boxes[color]) for color in sorted(self.boxes, key=self.color_order.index)]


def _render_boxes(color: str, boxes: list[Box]) -> str:
    # Relative moves repeat, so they compress far better than absolute coordinates.
    path_data = "".join(
        f"m{box.x - previous_box.x} {box.y - previous_box.y}h{box.width}v{box.height}h-{box.width}z"
        for previous_box, box in pairwise([Box(0, 0, 0, 0), *boxes])
    )
    return f'<path fill="{color}" d="{path_data}"/>'


def _render_label(font: Font, label: TextLabel) -> str:
    x_positions = [label.x]
    if font.pitch:
        x_positions = [label.x + font.pitch * index for index in range(len(label.text))]
    return f'<text y="{label.baseline}" x="{" ".join(map(str, x_positions))}">{escape(label.text)}</text>'


def _render_labels(font: Font, labels: list[TextLabel]) -> str:
    attributes = f'font-size="{font.size}" fill="{font.color}" text-anchor="{font.anchor}"'
    if font.bold:
        attributes += ' font-weight="600"'
    if font.pitch:
        attributes += ' font-family="monospace"'
    return f"<g {attributes}>{''.join(_render_label(font, label) for label in labels)}</g>"


def render_svg(drawing: Drawing) -> str:
    """Render a drawing as a standalone SVG document."""
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" font-family="{SANS_SERIF}" shape-rendering="crispEdges" '
        f'width="{drawing.width}" height="{drawing.height}" viewBox="0 0 {drawing.width} {drawing.height}">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        *(_render_boxes(color, boxes) for color, boxes in drawing.get_layers()),
        *(_render_labels(font, labels) for font, labels in drawing.labels.items()),
        "</svg>",
    ]
    return "".join(elements)
