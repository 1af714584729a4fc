"""The plot of accuracy against time."""

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

_MARKERS = {"default": "o", "network": "s", "cascade": "D"}
_COLORS = {None: "C2", "mobilenet": "C0", "dinov2": "C1"}
_PANELS = {"accuracy": "unedited", "edited_accuracy": "edited"}


def draw_plot(means, dataset_names, path):
    """`means` maps each `Variant` to its mean metrics over `dataset_names`."""
    figure = Figure((10, 4), dpi=100, layout="constrained")
    figure.suptitle(f"Mean over {', '.join(dataset_names)}")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (key, title) in zip(panels, _PANELS.items(), strict=True):
        for variant, metrics in means.items():
            point = metrics["milliseconds"], metrics[key]
            style = {"color": _COLORS[variant.backbone], "label": variant.title}
            axes.plot(*point, _MARKERS[variant.kind], **style)
            axes.annotate(f"{point[1]:.3f}", point, (0, 7), textcoords="offset points", ha="center")
        axes.set(title=title, xscale="log", xlabel="ms per image, files to labels, 2 threads")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        axes.margins(0.12)
        axes.grid(alpha=0.3)
    panels[0].set(ylabel="mean per-class accuracy")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    print(f"\nWrote {path}")
