"""The chart in the docs."""

from matplotlib.figure import Figure


def draw(results, path):
    """A bar for each result: our rate over the other side's."""
    figure = Figure(figsize=(9, 0.3 * len(results) + 1), layout="constrained")
    axes = figure.subplots()
    labels = [f"{r.work} / {r.side.name}".replace("`", "") for r in results]
    ratios = [result.ratio for result in results]
    colours = ["#2a7ab0" if ratio >= 1 else "#c8612b" for ratio in ratios]
    bars = axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.3g}" for ratio in ratios], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(min(ratios) / 3, max(ratios) * 3))
    axes.set_xlabel("batchpool's rate, as a multiple of the other's")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
