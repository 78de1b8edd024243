"""Checkpoints and results are streamed."""

import pytest

from support.training import require

pytestmark = pytest.mark.slow

MEASURING = """
    import resource
    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    SIZE = 200 << 20
"""


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_saving_adds_little_memory_and_loading_one_copy(lab, library):
    require(library)
    lab.script(
        MEASURING
        + f"""
    import {library} as library
    state = [library.ones(SIZE // 16, dtype=library.float64) for _ in range(2)]
    before = peak()
    first, state = hpcrun.restore((0, state))
    state[1][-1] += 1
    hpcrun.checkpoint((first + 1, state))
    print("RESULT", (peak() - before) / SIZE, float(state[1][-1]))
    """
    )
    added, last = map(float, lab.start().ends(0).result.split())
    assert (added < 0.2, last) == (True, 2)
    added, last = map(float, lab.resume().ends(0).result.split())
    assert (added < 1.2, last) == (True, 3)


def test_tensors_come_back_with_their_types_and_shared_memory(lab):
    require("torch")
    lab.script("""
        import torch
        base = torch.arange(6.0)
        kinds = [torch.ones(2, dtype=kind) for kind in (torch.bfloat16, torch.bool, torch.uint16)]
        state = base, base[2:4], base.reshape(2, 3).T, torch.empty(0), torch.eye(2).to_sparse(), *kinds
        state = hpcrun.restore(state)
        hpcrun.checkpoint(state)
        state[0].add_(1)
        print("RESULT", repr(state).replace("\\n", ""))
    """)
    assert lab.start().ends(0).result == lab.resume().ends(0).result


def test_a_large_result_is_not_copied_and_its_damage_is_found(lab):
    lab.script(
        MEASURING
        + """
    import numpy
    def make(size):
        note("made")
        return numpy.ones(size, "uint8")
    before = peak()
    (result,) = hpcrun.map(make, [SIZE])
    print("RESULT", (peak() - before) / SIZE < 1.2, result[-1])
    """
    )
    assert lab.start().ends(0).result == lab.resume().ends(0).result == "True 1"
    with next(lab.path.glob("run/values/*")).open("r+b") as file:
        file.seek(100 << 20)
        file.write(b"x")
    assert lab.resume().ends(0).result == "True 1"
    assert lab.notes() == {"made": 2}
