"""The layout of a pileup plot. Every output format is rendered from the same Drawing."""

import itertools
import math

import numpy as np

from smalti.alignment.pileup import DELETED, LOW_BASE_QUALITY, LOW_MAPQ, MATES_DISAGREE
from smalti.alignment.records import MIN_BASE_QUALITY, MIN_MAPQ
from smalti.genome.bases import BASE_SYMBOLS, N, T, decode_bases
from smalti.report.formatting import format_allele, format_count
from smalti.report.pileup.drawing import Drawing, Font
from smalti.report.pileup.fragments import (
    FragmentGroup,
    OffsetRange,
    PlottedFragment,
    PlottedRead,
    SitePileup,
)

# By base code, in the hues that IGV uses.
BASE_COLORS = ("#178a43", "#2257d6", "#d98200", "#d7263d", "#59616b")
LOW_QUALITY_BASE_COLORS = ("#8fd0a6", "#93b1f2", "#f3c77e", "#f09aa5", "#9aa1aa")

_FORWARD_COLOR = "#e9d8d4"
_REVERSE_COLOR = "#d3dcea"
_LOW_MAPQ_COLOR = "#f1f1ee"
_SOFT_CLIP_COLOR = "#76c7c0"
_INSERTION_COLOR = "#7b2cbf"
_FOREGROUND_COLOR = "#1d2530"
_MUTED_COLOR = "#66707c"
_HIGHLIGHT_COLOR = "#fff3bf"
_LINE_COLOR = "#c9ced6"
_NEUTRAL_COLOR = "#cfd4db"
_WARNING_COLOR = "#b42318"
_COLOR_ORDER = (
    _HIGHLIGHT_COLOR,
    _LINE_COLOR,
    _NEUTRAL_COLOR,
    _LOW_MAPQ_COLOR,
    _FORWARD_COLOR,
    _REVERSE_COLOR,
    _SOFT_CLIP_COLOR,
    *LOW_QUALITY_BASE_COLORS,
    *BASE_COLORS,
    _FOREGROUND_COLOR,
    _INSERTION_COLOR,
)

# Dimensions in pixels.
_PADDING = 12
_READS_LEFT_X = 76
_MIN_READS_WIDTH = 846
_MIN_BASE_WIDTH = 6
_ROW_HEIGHT = 10
_READ_HEIGHT = 8
_DEPTH_TRACK_HEIGHT = 32
_LINKED_COLUMN_WIDTH = 40
_LINKED_BOX_WIDTH = 16
_BASE_QUALITY_X = 28
_MAPQ_X = 54
_IMPROPER_PAIR_X = 62
_HAPLOTYPE_X = 70

_MAX_SAMPLE_NAME_LENGTH = 40
"""In characters. A longer name would overlap the counts in the title row."""

_TITLE_FONT = Font(14, _FOREGROUND_COLOR, bold=True)
_HEADING_FONT = Font(11, _FOREGROUND_COLOR, bold=True)
_NOTE_FONT = Font(10.5, _MUTED_COLOR)
_RIGHT_NOTE_FONT = Font(10.5, _MUTED_COLOR, "end")
_AXIS_FONT = Font(9, _MUTED_COLOR, "middle")
_COUNT_FONT = Font(9, _FOREGROUND_COLOR, "middle")
_QUALITY_FONT = Font(8.5, _MUTED_COLOR, "end")
_LOW_QUALITY_FONT = Font(8.5, _WARNING_COLOR, "end", bold=True)
_WARNING_FONT = Font(9, _WARNING_COLOR, bold=True)
_STRAND_FONT = Font(9, _MUTED_COLOR, "middle", bold=True)
_INSERTION_FONT = Font(8, _INSERTION_COLOR, bold=True)

_STATE_DESCRIPTIONS = {
    LOW_BASE_QUALITY: f"BQ < {MIN_BASE_QUALITY}",
    LOW_MAPQ: f"MQ < {MIN_MAPQ}",
    MATES_DISAGREE: "mates that disagree",
    DELETED: "the site deleted",
}
_LEGEND_ENTRIES = (
    *zip(BASE_COLORS, "ACGT", strict=False),
    (LOW_QUALITY_BASE_COLORS[T], f"pale: BQ < {MIN_BASE_QUALITY}"),
    (_FORWARD_COLOR, "forward >"),
    (_REVERSE_COLOR, "reverse <"),
    (_LOW_MAPQ_COLOR, f"MQ < {MIN_MAPQ}"),
    (_SOFT_CLIP_COLOR, "soft clip"),
    (_INSERTION_COLOR, "insertion"),
    (_FOREGROUND_COLOR, "deletion"),
)


def _format_strand_counts(group: FragmentGroup) -> str:
    text = f"{group.forward_count:,} forward, {group.fragment_count - group.forward_count:,} reverse"
    if group.haplotype_counts:
        first_count, second_count = group.haplotype_counts
        return f"{text}; {first_count:,} on haplotype 1, {second_count:,} on haplotype 2"
    return f"{text}; {group.f1r2_count:,} F1R2, {group.fragment_count - group.f1r2_count:,} F2R1"


def _format_state_counts(group: FragmentGroup) -> str:
    return "; ".join(
        f"{count:,} with {_STATE_DESCRIPTIONS[state]}"
        for state, count in enumerate(group.state_counts)
        if count
    )


def _format_title(pileup: SitePileup, sample_name: str) -> str:
    title = f"{pileup.contig}:{pileup.position + 1:,} {format_allele(pileup.ref)}"
    if pileup.alt:
        title += f">{format_allele(pileup.alt)}"
    if len(sample_name) > _MAX_SAMPLE_NAME_LENGTH:
        sample_name = f"{sample_name[: _MAX_SAMPLE_NAME_LENGTH - 1]}…"
    return f"{sample_name} · {title}" if sample_name else title


def _format_vaf(pileup: SitePileup) -> str:
    groups = pileup.groups
    alt_count = groups.alt.fragment_count
    if depth := alt_count + groups.ref.fragment_count + groups.other.fragment_count:
        text = f"{alt_count:,} of {format_count(depth, 'fragment')} ({alt_count / depth:.1%})"
    elif groups.uncounted.fragment_count:
        text = "No high-quality fragment covers the site"
    else:
        text = "No read covers the site"
    return f"{text}, after downsampling" if pileup.is_downsampled else text


def _get_read_color(read: PlottedRead) -> str:
    if read.mapq < MIN_MAPQ:
        return _LOW_MAPQ_COLOR
    return _REVERSE_COLOR if read.is_reverse else _FORWARD_COLOR


def _compute_base_width(flank_length: int) -> int:
    return max(math.ceil(_MIN_READS_WIDTH / (2 * flank_length + 1)), _MIN_BASE_WIDTH)


def compute_site_x(flank_length: int) -> int:
    """Return the distance in pixels from the left edge of a plot to its site."""
    return _READS_LEFT_X + _compute_base_width(flank_length) * flank_length


class _PileupLayout:
    """Appends the parts of a plot to `drawing` from top to bottom. `y` is the top of the next part."""

    def __init__(self, pileup: SitePileup) -> None:
        self._pileup = pileup
        self._flank_length = pileup.flank_length
        self._base_width = _compute_base_width(pileup.flank_length)
        self._reads_right_x = self._get_base_x(self._flank_length + 1)
        if pileup.linked_sites:
            width = self._get_linked_column_x(len(pileup.linked_sites))
        else:
            width = self._reads_right_x + _PADDING
        self.drawing = Drawing(_COLOR_ORDER, width)
        self.y = _PADDING

    def _get_base_x(self, offset: int) -> int:
        """Return the left edge of the base at `offset` from the site, clipped to the plotted range."""
        column = min(max(offset + self._flank_length, 0), 2 * self._flank_length + 1)
        return _READS_LEFT_X + self._base_width * column

    def _get_linked_column_x(self, column: int) -> int:
        return self._reads_right_x + 2 * _PADDING + _LINKED_COLUMN_WIDTH * column

    def _highlight_site(self, height: int) -> None:
        self.drawing.add_box(
            _HIGHLIGHT_COLOR, self._get_base_x(0) - 2, self.y - 2, self._base_width + 4, height
        )

    def _draw_separator(self) -> None:
        self.drawing.add_box(_LINE_COLOR, _PADDING, self.y + 3, self.drawing.width - 2 * _PADDING, 1)

    def draw_title(self, sample_name: str) -> None:
        baseline = self.y + 12
        self.drawing.add_label(_TITLE_FONT, _PADDING, baseline, _format_title(self._pileup, sample_name))
        self.drawing.add_label(_RIGHT_NOTE_FONT, self._reads_right_x, baseline, _format_vaf(self._pileup))
        self.y += 24

    def draw_depth_track(self) -> None:
        depths = self._pileup.depths
        allele_counts = self._pileup.allele_counts
        bottom_y = self.y + _DEPTH_TRACK_HEIGHT
        pixels_per_read = _DEPTH_TRACK_HEIGHT / max(int(depths.max()), 1)
        # The highlight continues behind the reference sequence.
        self._highlight_site(_DEPTH_TRACK_HEIGHT + 17)
        self.drawing.add_label(_NOTE_FONT, _PADDING, self.y + 14, "Reads")
        self.drawing.add_label(_NOTE_FONT, _PADDING, self.y + 27, f"0 to {depths.max():,}")
        run_offset = -self._flank_length
        for height, run in itertools.groupby(np.ceil(depths * pixels_per_read).astype(int).tolist()):
            run_length = len(list(run))
            left_x = self._get_base_x(run_offset)
            self.drawing.add_box(
                _NEUTRAL_COLOR, left_x, bottom_y - height, self._base_width * run_length, height
            )
            run_offset += run_length
        allele_heights = np.round(allele_counts * pixels_per_read).astype(int) * (allele_counts > 1)
        for column, base in np.argwhere(allele_heights).tolist():
            left_x = self._get_base_x(column - self._flank_length)
            top_y = bottom_y - int(allele_heights[column, : base + 1].sum())
            height = int(allele_heights[column, base])
            self.drawing.add_box(BASE_COLORS[base], left_x, top_y, self._base_width, height)
        self.y = bottom_y

    def draw_reference_track(self) -> None:
        flank_length = self._flank_length
        sequence_font = Font(10, _FOREGROUND_COLOR, "middle", pitch=self._base_width)
        sequence = decode_bases(self._pileup.reference_bases)
        self.drawing.add_label(_NOTE_FONT, _PADDING, self.y + 12, "Reference")
        self.drawing.add_label(sequence_font, _READS_LEFT_X + self._base_width // 2, self.y + 12, sequence)
        tick_spacing = 20 if flank_length >= 40 else 5
        for offset in range(-(flank_length // tick_spacing) * tick_spacing, flank_length + 1, tick_spacing):
            tick_x = self._get_base_x(offset) + self._base_width // 2
            self.drawing.add_box(_LINE_COLOR, tick_x, self.y + 15, 1, 3)
            self.drawing.add_label(_AXIS_FONT, tick_x, self.y + 27, f"{offset:+}" if offset else "0")
        self.drawing.add_label(_QUALITY_FONT, _BASE_QUALITY_X, self.y + 27, "BQ")
        self.drawing.add_label(_QUALITY_FONT, _MAPQ_X, self.y + 27, "MQ")
        if self._pileup.has_long_reads:
            self.drawing.add_label(_QUALITY_FONT, _HAPLOTYPE_X, self.y + 27, "HP")
        self.y += 30

    def draw_linked_site_headings(self) -> None:
        if self._pileup.linked_sites:
            heading_x = self._get_linked_column_x(0) - 8
            self.drawing.add_label(_NOTE_FONT, heading_x, self.y - 42, "Linked")
            self.drawing.add_label(_NOTE_FONT, heading_x, self.y - 30, "hets")
        for column, site in enumerate(self._pileup.linked_sites):
            center_x = self._get_linked_column_x(column) + _LINKED_BOX_WIDTH // 2
            self.drawing.add_label(
                _AXIS_FONT, center_x, self.y - 15, f"{BASE_SYMBOLS[site.ref]}/{BASE_SYMBOLS[site.alt]}"
            )
            self.drawing.add_label(_AXIS_FONT, center_x, self.y - 3, f"{site.offset:+}")

    def _draw_range(self, color: str, offset_range: OffsetRange, top_margin: int, height: int) -> None:
        left_x, right_x = map(self._get_base_x, offset_range)
        self.drawing.add_box(color, left_x, self.y + top_margin, right_x - left_x, height)

    def _draw_read_segment(
        self, read: PlottedRead, mate_overlap: OffsetRange, color: str, segment: OffsetRange
    ) -> None:
        """Draw part of a read, at half height within `mate_overlap`, where both mates share the row."""
        overlap_start, overlap_end = mate_overlap
        if overlap_start >= overlap_end:
            self._draw_range(color, segment, 0, _READ_HEIGHT)
            return
        start, end = segment
        half_height = _READ_HEIGHT // 2
        top_margin = half_height if read.is_reverse else 0
        self._draw_range(color, (start, min(end, overlap_start)), 0, _READ_HEIGHT)
        self._draw_range(color, (max(start, overlap_start), min(end, overlap_end)), top_margin, half_height)
        self._draw_range(color, (max(start, overlap_end), end), 0, _READ_HEIGHT)

    def _draw_strand_arrow(self, read: PlottedRead) -> None:
        """Draw an arrowhead in the last plotted base of the read, in the direction of sequencing."""
        left_x = self._get_base_x(read.start)
        right_x = self._get_base_x(read.end)
        if left_x < right_x:
            inset = self._base_width // 2
            arrow_x, arrow = (left_x + inset, "<") if read.is_reverse else (right_x - inset, ">")
            self.drawing.add_label(_STRAND_FONT, arrow_x, self.y + _READ_HEIGHT - 1, arrow)

    def _draw_read(self, read: PlottedRead, mate_overlap: OffsetRange) -> None:
        half_height = _READ_HEIGHT // 2
        for block in read.aligned_blocks:
            self._draw_read_segment(read, mate_overlap, _get_read_color(read), block)
        for soft_clip in read.soft_clips:
            self._draw_range(_SOFT_CLIP_COLOR, soft_clip, 1 + half_height * read.is_reverse, half_height - 1)
        for offset, base, quality in read.mismatches:
            palette = BASE_COLORS if quality >= MIN_BASE_QUALITY else LOW_QUALITY_BASE_COLORS
            self._draw_read_segment(read, mate_overlap, palette[base], (offset, offset + 1))
        for deletion in read.deletions:
            self._draw_range(_FOREGROUND_COLOR, deletion, half_height - 1, 2)
        for offset, length in read.insertions:
            if abs(offset) <= self._flank_length:
                insertion_x = self._get_base_x(offset)
                self.drawing.add_box(_INSERTION_COLOR, insertion_x - 1, self.y - 1, 2, _READ_HEIGHT + 2)
                self.drawing.add_label(
                    _INSERTION_FONT, insertion_x + 2, self.y + _READ_HEIGHT - 1, str(length)
                )

    def _draw_fragment(self, fragment: PlottedFragment) -> None:
        reads = fragment.reads
        baseline = self.y + _READ_HEIGHT - 1
        last_start = max(read.start for read in reads)
        first_end = min(read.end for read in reads)
        # A line joins mates that do not overlap.
        self._draw_range(_LINE_COLOR, (first_end, last_start), _READ_HEIGHT // 2, 1)
        mate_overlap = (last_start, first_end) if len(reads) == 2 else (0, 0)
        for read in reads:
            self._draw_read(read, mate_overlap)
            self._draw_strand_arrow(read)
        for quality, min_quality, label_x in (
            (fragment.quality, MIN_BASE_QUALITY, _BASE_QUALITY_X),
            (reads[0].mapq, MIN_MAPQ, _MAPQ_X),
        ):
            font = _QUALITY_FONT if quality >= min_quality else _LOW_QUALITY_FONT
            self.drawing.add_label(font, label_x, baseline, str(quality))
        if fragment.is_improper_pair:
            self.drawing.add_label(_WARNING_FONT, _IMPROPER_PAIR_X, baseline, "!")
        if fragment.haplotype is not None:
            self.drawing.add_label(_QUALITY_FONT, _HAPLOTYPE_X, baseline, str(fragment.haplotype + 1))
        for column, (site, base) in enumerate(
            zip(self._pileup.linked_sites, fragment.linked_bases, strict=True)
        ):
            if base != N:
                color = _NEUTRAL_COLOR if base == site.ref else BASE_COLORS[base]
                left_x = self._get_linked_column_x(column)
                self.drawing.add_box(color, left_x, self.y, _LINKED_BOX_WIDTH, _READ_HEIGHT)
        self.y += _ROW_HEIGHT

    def draw_group(self, group_name: str, group: FragmentGroup, note: str) -> None:
        if not group.fragment_count:
            return
        row_count = len(group.plotted_fragments)
        heading = f"{group_name}: {format_count(group.fragment_count, 'fragment')}"
        if row_count < group.fragment_count:
            heading += f", a random {row_count} shown"
        baseline = self.y + 18
        self._draw_separator()
        self.drawing.add_label(_HEADING_FONT, _PADDING, baseline, heading)
        self.drawing.add_label(_RIGHT_NOTE_FONT, self._reads_right_x, baseline, note)
        for column, (ref_count, alt_count) in enumerate(group.linked_counts):
            center_x = self._get_linked_column_x(column) + _LINKED_BOX_WIDTH // 2
            self.drawing.add_label(_COUNT_FONT, center_x, baseline, f"{ref_count}/{alt_count}")
        self.y += 25
        self._highlight_site(_ROW_HEIGHT * row_count + 2)
        for fragment in group.plotted_fragments:
            self._draw_fragment(fragment)

    def draw_legend(self) -> None:
        self._draw_separator()
        entry_x = _PADDING
        top_y = self.y + 13
        baseline = top_y + _READ_HEIGHT
        for color, description in _LEGEND_ENTRIES:
            self.drawing.add_box(color, entry_x, top_y, 10, _READ_HEIGHT)
            self.drawing.add_label(_NOTE_FONT, entry_x + 14, baseline, description)
            entry_x += 26 + 6 * len(description)
        if self._pileup.has_long_reads:
            self.drawing.add_label(_NOTE_FONT, entry_x, baseline, "HP: haplotype")
        else:
            self.drawing.add_label(_WARNING_FONT, entry_x + 6, baseline, "!")
            self.drawing.add_label(_NOTE_FONT, entry_x + 14, baseline, "not a proper pair")
        self.y = baseline


def draw_pileup(pileup: SitePileup, sample_name: str = "") -> Drawing:
    """Draw the depth and reference tracks, then one row for each plotted fragment, grouped by allele.

    Args:
        pileup: The result of `collect_pileup`.
        sample_name: Shown in the title unless it is empty.
    """
    groups = pileup.groups
    layout = _PileupLayout(pileup)
    layout.draw_title(sample_name)
    layout.draw_depth_track()
    layout.draw_reference_track()
    layout.draw_linked_site_headings()
    layout.draw_group(f"Allele {format_allele(pileup.alt)}", groups.alt, _format_strand_counts(groups.alt))
    layout.draw_group(f"Reference {format_allele(pileup.ref)}", groups.ref, _format_strand_counts(groups.ref))
    layout.draw_group("Other alleles", groups.other, _format_strand_counts(groups.other))
    layout.draw_group("Not counted", groups.uncounted, _format_state_counts(groups.uncounted))
    layout.draw_legend()
    layout.drawing.height = layout.y + _PADDING
    return layout.drawing
