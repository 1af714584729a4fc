import os
from pathlib import Path

import pytest
from helpers import run_python
from scenerec_rs import _core

OTHER_INSTRUCTION_SETS = [
    name for name in _core.list_instruction_sets() if name != _core.get_instruction_set()
]
EXCLUDED_FILES = {"test_binding_fuzz.py", "test_vlfeat.py"}
TEST_FILES = sorted(
    path
    for path in Path(__file__).parent.glob("kernels/test_*.py")
    if path.name not in EXCLUDED_FILES
)


@pytest.mark.parametrize("name", OTHER_INSTRUCTION_SETS)
def test_kernel_tests_pass_on_instruction_set(name):
    code = """
        import sys, pytest
        from scenerec_rs import _core
        assert _core.get_instruction_set() == sys.argv[1]
        sys.exit(pytest.main(["-q", "-x", "-p", "no:cacheprovider", *sys.argv[2:]]))
    """
    environment = os.environ | {"SCENEREC_SIMD": name}
    assert " passed" in run_python(code, name, *TEST_FILES, env=environment)
