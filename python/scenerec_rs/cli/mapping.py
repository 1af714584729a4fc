"""The `map` command."""

from collections.abc import Iterable
from typing import Any

from .._base.files import resolve_output_path
from .._base.text import format_count
from ..analysis.thumbnails import save_page
from ..maps import report
from ..maps.assessment import Assessment, assess_map, read_reference
from ..maps.files import MapFiles
from ..maps.mapping import RasterMap, classify_raster
from ..maps.output_kinds import get_output_kinds
from .output import print_json, print_line, print_table
from .output_kinds import REPORT
from .session import Session


def map_raster(session: Session) -> None:
    options = session.options
    kinds = get_output_kinds(MapFiles.from_output_path(options.output))
    if options.report and resolve_output_path(options.report) in map(resolve_output_path, kinds):
        raise ValueError(f"--report {options.report} is one of the map's files; choose another")
    session.check_outputs({**kinds, options.report: REPORT}, [options.reference])
    model, labels = session.load_model(), None
    colors = _parse_colors(options.color or (), model.classes_.tolist())
    if options.reference is not None:
        labels = read_reference(options.reference, options.attribute, options.image, model.classes_)
    result = classify_raster(
        model,
        options.image,
        options.output,
        options.window,
        options.stride,
        bands=options.bands,
        levels=options.levels,
        colors=colors,
        executor=session.executor,
        force=True,  # `check_outputs` has applied --force.
    )
    assessment = assess_map(result, labels, model=model) if labels else None
    if options.report:
        save_page(report.render_map_report(result, assessment), options.report)
    if options.json:
        areas = [{"label": label, "area": area} for label, area in result.areas.items()]
        paths = {name: str(path) for name, path in result.files._asdict().items()}
        summary = assessment.summary() if assessment else None
        print_json(result._asdict() | {"files": paths, "areas": areas, "assessment": summary})
    else:
        _print_result(result, assessment)


def _parse_colors(arguments: Iterable[str], classes: list[Any]) -> dict[Any, str]:
    """`classify_raster` validates the labels and colours."""
    classes_by_text, colors = {str(label): label for label in classes}, {}
    for argument in arguments:
        label, separator, color = argument.rpartition("=")
        if not separator:
            raise ValueError(f"--color must be LABEL=COLOR, got {argument!r}")
        colors[classes_by_text.get(label, label)] = color
    return colors


def _print_result(result: RasterMap, assessment: Assessment | None) -> None:
    print_table(report.make_area_table(result))
    if result.unfamiliar:
        print_line(f"Unfamiliar: {result.unfamiliar:.1%} of the area, mixed windows included.")
    if assessment:
        _print_assessment(assessment)
    else:
        print_line(report.MAPPED_AREA_NOTE)
    files = result.files
    print_line(
        f"Wrote {files.classes}, {files.confidence} and {files.preview}, from windows of "
        f"{format_count(result.window, 'pixel')} at a stride of {result.stride}."
    )


def _print_assessment(assessment: Assessment) -> None:
    if confusion := report.make_confusion_table(assessment):
        print(f"\nConfusion matrix. {report.CONFUSION_CAPTION}")
        print_table(confusion)
    else:
        print("\nThere are too many classes for a confusion matrix here; see --json.")
    print()
    print_table(report.make_estimate_table(assessment))
    low, high = assessment.accuracy_interval
    print(
        f"\nOverall accuracy {assessment.accuracy:.3f} (95% interval {low:.3f} to {high:.3f}), "
        f"from {format_count(assessment.sample_count, assessment.sample_unit)}."
    )
    for note in assessment.notes:
        print_line(note)
