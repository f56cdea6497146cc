"""The data that plots display, and the cache of rendered axes."""

from xml.etree import ElementTree

import numpy as np
from matplotlib.figure import Figure

from smalti.report.contents import build_result_plots
from smalti.report.plots.calls import build_vaf_plot
from smalti.report.plots.figures import SvgRenderer, use_report_style
from tests.report.support import write_sample


def get_bar_heights(plot):
    """Return each bar's height by the x-coordinate of its center."""
    with use_report_style():
        axes = plot.create_axes(Figure())
        plot.draw(axes)
    polygons = np.concatenate([path.vertices for path in axes.collections[-1].get_paths()]).reshape(-1, 5, 2)
    heights = {round((left + right) / 2, 3): top for _, (left, top), (right, _), *_ in polygons}
    assert max(heights.values()) < axes.get_ylim()[1]
    return heights


def test_reverse_complement_substitutions_share_a_channel(tmp_path):
    calls = [
        {},
        {"ref": "G", "alt": "A", "context": "CGT"},
        {"alt": "A", "context": "ACA"},
        {"context": None},
    ]
    write_sample(tmp_path, "a", calls)
    _, vaf_plot, spectrum_plot = build_result_plots(tmp_path)
    assert get_bar_heights(spectrum_plot) == {0: 1, 34: 2}  # A[C>A]A and A[C>T]G
    assert sum(get_bar_heights(vaf_plot).values()) == 4


def test_cached_axes_retain_no_data_of_the_previous_plot():
    first_plot = build_vaf_plot(np.array([0.2]))
    second_plot = build_vaf_plot(np.array([0.3]))
    with use_report_style():
        renderer = SvgRenderer()
        first_svg = renderer.render(first_plot)
        second_svg = renderer.render(second_plot)
        uncached_svg = SvgRenderer().render(second_plot)
    assert first_plot.template == second_plot.template
    assert first_svg != second_svg == uncached_svg
    assert "VAF" in "".join(ElementTree.fromstring(second_svg).itertext())
