"""Draws a panel of bars for each kind of work. It is here so that Matplotlib is no dependency."""

import json
import sys

from matplotlib import pyplot

job = json.load(sys.stdin)
pyplot.rcParams.update({"svg.fonttype": "none", "font.family": "sans-serif", "font.size": 9})
heights = [len(bars) + 1 for bars in job["panels"].values()]
figure, panels = pyplot.subplots(
    len(heights), figsize=(7.5, 0.27 * sum(heights) + 0.3), height_ratios=heights, squeeze=False
)
for axes, (work, bars) in zip(panels.flat, job["panels"].items(), strict=True):
    engines, medians, are_ours, are_equal = zip(*bars, strict=True)
    colours = [
        "#2563eb" if is_ours else "#94a3b8" if is_equal else "#e2e8f0"
        for is_ours, is_equal in zip(are_ours, are_equal, strict=True)
    ]
    labels = [
        f"{median:,.0f}{'' if is_equal else ', fails the quality rule'}"
        for median, is_equal in zip(medians, are_equal, strict=True)
    ]
    drawn = axes.barh([engine.replace("`", "") for engine in engines], medians, color=colours)
    axes.bar_label(drawn, labels, padding=3)
    axes.set_title(work.replace("`", ""), loc="left", fontweight="bold", fontsize=9)
    axes.set(xticks=[], xlim=(0, 1.15 * max(medians)))
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
figure.tight_layout()
figure.savefig(job["path"], metadata={"Date": None, "Creator": None})
print("{}")
