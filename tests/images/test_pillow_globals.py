"""The effect of reading images on process-wide state: warning filters and Pillow's pixel limit."""

import io
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import scenerec_rs as sr
from helpers import posix_only, run_python
from PIL import Image
from scenerec_rs import _core
from scenerec_rs.images import pillow_files


def test_import_adds_no_warning_filter():
    code = """
        import warnings, numpy, PIL.Image
        filters = list(warnings.filters)
        import scenerec_rs.images.reading
        print([entry for entry in warnings.filters if entry not in filters])
    """
    assert run_python(code).strip() == "[]"


@pytest.mark.parametrize("action", ["error", "ignore"])
def test_oversized_image_reports_the_limit_under_any_warning_filter(action):
    file = io.BytesIO()
    Image.new("L", (17, 17)).save(file, "JPEG")
    # Between 1 and 2 times the limit, Pillow warns instead of raising.
    data = file.getvalue().replace(b"\0\x11" * 2, (20_000).to_bytes(2) * 2, 1)
    with (
        warnings.catch_warnings(action=action),
        pytest.raises(sr.ImageError, match="exceeds the limit of 250,000,000 pixels"),
    ):
        sr.read_image(data)


def test_concurrent_readers_all_get_the_raised_limit(monkeypatch):
    class SlowImageModule:
        """Forces a thread switch between each read of the limit and the next write."""

        limit = 1000

        @property
        def MAX_IMAGE_PIXELS(self):
            limit = self.limit
            time.sleep(1e-4)
            return limit

        @MAX_IMAGE_PIXELS.setter
        def MAX_IMAGE_PIXELS(self, limit):
            self.limit = limit

    def read_limit(index):
        time.sleep(index % 5 * 1e-4)
        with pillow_files.guard_decoder():
            time.sleep(1e-4)
            return module.limit

    monkeypatch.setattr(pillow_files, "Image", module := SlowImageModule())
    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(read_limit, range(300))) == {_core.MAX_PIXELS}
    assert module.limit == 1000


@pytest.mark.parametrize("limit", [None, 2000, _core.MAX_PIXELS, 10**10])
def test_the_limit_of_the_application_is_preserved(monkeypatch, limit):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pillow_files.guard_decoder():
        pass
    Image.MAX_IMAGE_PIXELS = limit
    with pillow_files.guard_decoder():
        pass
    assert limit == Image.MAX_IMAGE_PIXELS


@posix_only
def test_fork_during_a_read_restores_the_limit_in_the_child():
    code = """
        import os, threading
        from PIL import Image
        from scenerec_rs.images.pillow_files import guard_decoder

        def read_forever():
            with guard_decoder():
                started.set()
                threading.Event().wait()

        Image.MAX_IMAGE_PIXELS, started = 1000, threading.Event()
        threading.Thread(target=read_forever, daemon=True).start()
        started.wait()
        if os.fork() == 0:
            with guard_decoder():
                pass
            print(Image.MAX_IMAGE_PIXELS, flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(code).strip() == "1000"
