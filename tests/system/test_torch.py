"""PyTorch and numba draw from the run's seed, and their generators are in checkpoints."""

import random
import shutil
import signal

import pytest
from hpcrun.identity.fingerprint import fingerprint
from hpcrun.identity.randomness import derive

from support.lab import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="PyTorch is large, so only .ci/run installs it")


TRAINING = """
    import torch
    from torch import nn
    from torch.utils.data import DataLoader, TensorDataset
    data = TensorDataset(torch.randn(64, 4), torch.randn(64, 1))
    def train(rate):
        model = nn.Sequential(nn.Linear(4, 16), nn.Dropout(0.3), nn.Linear(16, 1))
        optimizer = torch.optim.Adam(model.parameters(), rate)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
        own = torch.Generator().manual_seed(3) if "own generator" in sys.argv else None
        loader = DataLoader(data, 8, shuffle=True, num_workers=int(sys.argv[1]), generator=own)
        first, model, optimizer, scheduler = hpcrun.restore((0, model, optimizer, scheduler))
        for epoch in range(first, 7):
            note("epoch", epoch)
            for x, y in loader:
                hold(f"hold {epoch}")
                optimizer.zero_grad()
                nn.functional.mse_loss(model(x), y).backward()
                optimizer.step()
            scheduler.step()
            hpcrun.checkpoint((epoch + 1, model, optimizer, scheduler))
        return [weight.hex() for weight in torch.cat([p.flatten() for p in model.parameters()]).tolist()]
    print("RESULT", train(0.01) if "in the script" in sys.argv else hpcrun.map(train, [0.01]))
"""


@pytest.mark.parametrize(
    "how", [[0], [2], [0, "own generator"], [2, "in the script", "own generator"]], ids=str
)
def test_a_training_ends_bit_identical_after_a_kill_and_a_drain(lab, torch, how):
    lab.script(TRAINING)
    lab.raise_flag("hold 2")
    lab.raise_flag("hold 4")
    lab.start("--", *how).until(lambda: lab.notes()["holding"]).signal(signal.SIGKILL).ends(-9)
    lab.assert_no_process()
    lab.drop_flag("hold 2")
    drained = lab.resume().until(lambda: lab.notes()["holding"] == 2).signal(signal.SIGUSR1)
    drained.until(lambda: "nothing new" in drained.err)
    lab.drop_flag("hold 4")
    drained.ends(75)
    assert lab.resume().ends(0).result == lab.unbroken("--", *how)
    assert [line for line, count in lab.notes().items() if count > 1] == ["epoch 2", "holding"]
    assert lab.status()["warnings"] == []


def test_each_evaluation_has_its_own_torch_streams_on_any_worker(lab, torch):
    lab.script("""
        def draw(_):
            import torch
            return [torch.rand(1).item(), torch.rand(1, generator=inherited).item() if inherited else random.random()]
        inherited, draws = None, []
        draws += hpcrun.map(draw, range(3))  # the first of these to run on a worker imports it
        assert "torch" not in sys.modules
        import torch
        inherited = torch.Generator()
        draws += [draw(0), *hpcrun.map(draw, range(3))]
        print("RESULT", len(set(sum(draws, []))), draws)
    """)
    alone = lab.unbroken("--workers", 1)
    assert alone.startswith("14 ")
    assert (
        alone == lab.unbroken("--workers", 2) == lab.unbroken("--workers", 1, "--backend", "spawn")
    )


def test_a_torch_stream_depends_on_all_of_its_seed(torch):
    from hpcrun.libraries.torch import LIBRARY

    seed, generator = 5 << 100, torch.Generator()
    LIBRARY.generators.reseed(generator, seed)
    twister = random.Random(seed)
    assert torch.randint(1 << 16, (700,), generator=generator).tolist() == [
        twister.getrandbits(32) % (1 << 16) for _ in range(700)
    ]


def test_numba_is_seeded_and_saved(lab):
    pytest.importorskip("numba", reason="only .ci/run installs numba")
    lab.script("""
        import numba, numpy as np
        @numba.njit
        def draw():
            return [np.random.random(), random.random(), np.random.normal()]
        def simulate(n):
            draws = hpcrun.restore([])
            while len(draws) < 9:
                if (n, len(draws)) == (7, 3):
                    hold()
                hpcrun.checkpoint(draws := draws + draw())
            return draws
        generation, draws = hpcrun.restore((0, draw()))
        while generation < 5:
            draws += draw() + sum(hpcrun.map(simulate, [2 * generation, 2 * generation + 1]), [])
            hpcrun.checkpoint((generation := generation + 1, draws))
        print("RESULT", len(draws) - len(set(draws)), draws)
    """)
    lab.raise_flag()
    lab.interrupt(lab.start("--grace", "1s"))
    lab.drop_flag()
    result = lab.resume().ends(0).result
    assert result.startswith("0 ")
    assert result == lab.unbroken("--workers", 1)
    assert lab.status()["warnings"] == []


def test_how_torch_is_seeded_is_part_of_the_format_and_a_run_of_format_1_is_left_unseeded(
    lab, torch
):
    lab.script("""
        import torch
        torch.manual_seed(0)
        print("RESULT", hpcrun.map(lambda _: torch.randint(1 << 16, ()).item(), [0]))
    """)
    assert lab.unbroken() == str(
        [random.Random(derive("7/0", "torch")).getrandbits(32) % (1 << 16)]
    )
    shutil.copytree(ROOT / "tests" / "formats" / "1" / "run", lab.path / "run")
    resumed = lab.resume(
        "--script", "script.py", "--remote", "", "--on-divergence", "recompute"
    ).ends(0)
    assert resumed.result == str(
        [torch.randint(1 << 16, (), generator=torch.Generator().manual_seed(0)).item()]
    )


def test_asking_for_a_gpu_on_rocm_or_xpu_ends_the_forking(lab, torch):
    """The stand-ins do what PyTorch's count of devices does: they have each later fork marked as bad."""
    lab.script("""
        import threading, torch
        from hpcrun import libraries
        def spoil_forks(device):
            os.register_at_fork(after_in_child=lambda: setattr(device, "_is_in_bad_fork", lambda: True))
        def is_spoiled(_):
            return torch.cuda._is_in_bad_fork()
        torch.version.hip, torch._C._has_xpu = "6.0", True
        hazards = [libraries.fork_hazard()]
        for device in (torch.xpu, torch.cuda):
            spoil_forks(device)
            hazards.append(libraries.fork_hazard().name)
        lock = threading.Lock()
        print("RESULT", hazards, hpcrun.map(is_spoiled, [0]), hpcrun.map(lambda _: lock and is_spoiled(0), [0]))
    """)
    ran = lab.start().ends(0)
    assert ran.result == "[None, 'XPU', 'ROCm'] [False] [True]"
    assert "has started ROCm, which a fork does not survive" in ran.err


def test_an_xpus_generator_is_seeded_and_saved(lab, torch):
    """A generator of the CPU stands for the device's."""
    lab.script("""
        import torch
        device = torch.Generator()
        torch.xpu.default_generators = (device,)
        torch.xpu._is_compiled, torch.xpu.is_available = lambda: True, lambda: False
        torch.xpu.manual_seed_all = device.manual_seed
        def draw(n):
            draws = hpcrun.restore([])
            while len(draws) < 2:
                draws.append(torch.randint(1 << 30, (), generator=torch.xpu.default_generators[0]).item())
                hpcrun.checkpoint(draws)
                hold()
            return draws
        print("RESULT", hpcrun.map(draw, range(2)))
    """)
    lab.raise_flag()
    lab.interrupt(lab.start("--workers", 1))
    lab.drop_flag()
    generators = [
        torch.Generator().manual_seed(derive(f"7/{id}", "xpu") % (1 << 64)) for id in range(2)
    ]
    expected = [
        [torch.randint(1 << 30, (), generator=one).item() for _ in range(2)] for one in generators
    ]
    assert lab.resume().ends(0).result == str(expected)


def test_a_view_has_the_fingerprint_of_a_plain_tensor_with_its_elements(torch):
    views = [
        torch.ones(1, 3)[:, 0],
        torch.ones(0, 3)[:, 0],
        torch.tensor(1.0).expand(1),
        torch.tensor([1 + 2j, 3j]).conj(),
        torch.tensor([1 + 2j]).conj().imag,
    ]
    for view in views:
        assert fingerprint(view) == fingerprint(torch.tensor(view.tolist()))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_meta_and_nested_tensors_have_fingerprints(torch):
    def fingerprints():
        tensors = [
            torch.empty(2, device="meta"),
            torch.empty(3, device="meta"),
            torch.nn.Linear(2, 3, device="meta"),
            torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]),
            torch.nested.nested_tensor([torch.ones(3), torch.ones(2)]),
            torch.nested.nested_tensor([torch.ones(3), torch.zeros(2)]),
        ]
        return list(map(fingerprint, tensors))

    assert fingerprints() == fingerprints()
    assert len(set(fingerprints())) == 6


def test_a_fresh_worker_computes_with_the_scripts_settings(lab, torch):
    lab.script("""
        import torch
        NAMES = [
            "get_float32_matmul_precision()",
            "backends.cuda.matmul.allow_tf32",
            "backends.cuda.matmul.allow_fp16_reduced_precision_reduction",
            "backends.cuda.matmul.fp32_precision",
            "backends.cuda.flash_sdp_enabled()",
            "backends.cudnn.allow_tf32",
            "backends.cudnn.enabled",
            "backends.cudnn.benchmark",
            "backends.cudnn.conv.fp32_precision",
            "backends.cudnn.rnn.fp32_precision",
            "backends.mkldnn.enabled",
            "backends.mkldnn.matmul.fp32_precision",
        ]
        CHANGES = [
            "backends.cuda.matmul.allow_tf32 = True",
            "set_float32_matmul_precision('medium')",
            "backends.cudnn.allow_tf32 = False",
            "backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False",
            "backends.cudnn.enabled = torch.backends.mkldnn.enabled = False",
            "backends.cudnn.benchmark = True",
            "backends.cuda.enable_flash_sdp(False)",
            "set_float32_matmul_precision('highest')",
        ]
        if hasattr(torch.backends, "fp32_precision"):
            CHANGES += [
                "backends.cuda.matmul.fp32_precision = 'tf32'",
                "backends.fp32_precision = 'tf32'",
                "backends.cudnn.conv.fp32_precision = 'ieee'",
            ]
        def read(name):
            try:
                return eval(name, vars(torch))
            except (AttributeError, RuntimeError):  # it is missing, or a newer one contradicts it
                return None
        def settings(names):
            return list(map(read, names))
        lost = []
        for change in CHANGES:
            exec(f"torch.{change}")
            readable = [name for name in NAMES if read(name) is not None]
            if hpcrun.map(settings, [readable]) != [settings(readable)]:
                lost.append(change)
        print("RESULT", lost)
    """)
    assert lab.start("--backend", "spawn").ends(0).result == "[]"


def test_a_lazy_module_can_be_a_global_or_a_candidate(lab, torch):
    lab.script("""
        import copy, torch
        TEMPLATE = torch.nn.LazyLinear(3)
        def width(model):
            return copy.deepcopy(model or TEMPLATE)(torch.ones(2, 5)).shape[1]
        print("RESULT", hpcrun.map(width, [None]), hpcrun.map(width, [TEMPLATE]))
    """)
    assert lab.start().ends(0).result == "[3] [3]"
