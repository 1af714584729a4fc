"""The `encode` command."""

from pathlib import Path

from .._base.errors import ImageError
from .._base.files import lock_output, resolve_output_path, write_atomically
from .._base.text import format_count
from ..analysis.explain import describe_omitted_backbone
from ..encoders.encoding import encode
from ..engine.feature_file import get_resume_kinds
from .output import format_csv_row, print_line
from .output_kinds import FEATURE_MATRIX, PATH_TABLE, PATH_TABLE_HEADER, get_path_table_name
from .session import Session


def encode_images(session: Session) -> None:
    output = session.options.output
    table_path = get_path_table_name(output)
    resume_kinds = get_resume_kinds(resolve_output_path(output))
    session.check_outputs({output: FEATURE_MATRIX, table_path: PATH_TABLE} | resume_kinds)
    model, paths, skip_reasons = session.load_model(), session.list_images(), {}
    if notice := describe_omitted_backbone(model, "feature matrix"):
        session.print_notice(f"warning: {notice}")

    def record_skip(error: ImageError) -> None:
        skip_reasons[error.index] = error.reason
        session.record_skip(error)

    # One lock covers the feature matrix and the path table, so both come from the same run.
    with lock_output(table_path):
        row_count, feature_count = encode(
            paths,
            model,
            n_jobs=model.n_jobs,
            on_error=record_skip,
            out=output,
            executor=session.executor,
        ).shape
        # Remove the stale path table first, in case the next write fails.
        Path(table_path).resolve().unlink(missing_ok=True)
        with write_atomically(table_path) as file:
            file.write(PATH_TABLE_HEADER)
            for index, path in enumerate(paths):
                line = format_csv_row([path, skip_reasons.get(index, "")])
                file.write(line.encode(errors="surrogateescape"))
    shape = f"{format_count(row_count, 'row')} of {format_count(feature_count, 'feature')}"
    print_line(f"Wrote {shape} to {output}, and the image paths to {table_path}.")
