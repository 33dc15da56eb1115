"""GPUs that torch or Triton can't use, the plain kernels that then run, and the text processes beside a GPU."""

import io
import sys
import sysconfig
from contextlib import closing
from types import SimpleNamespace
from unittest.mock import Mock

import pyarrow as pa
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests import gpus, tiny
from tests.settings import tiny_settings
from tests.workers.translation.test_decoder import generate, search, sentences
from wordqe.pipeline.executor import cluster
from wordqe.pipeline.executor.actor import ShardActor
from wordqe.pipeline.executor.handle import Handle
from wordqe.pipeline.executor.pool import Pool
from wordqe.schemas.columns import with_columns
from wordqe.schemas.recipe import Resources
from wordqe.training.engine.processes import Processes
from wordqe.workers.filtering.sentences import encode_pairs
from wordqe.workers.labels.splitting import split_words
from wordqe.workers.nn import linear
from wordqe.workers.nn.device import best_device, best_precision
from wordqe.workers.nn.kernels import kernels_for, plain, slow_path
from wordqe.workers.nn.nvidia import GpuError
from wordqe.workers.shard import ShardWorker
from wordqe.workers.stages import Stages
from wordqe.workers.text import children
from wordqe.workers.translation import decoder
from wordqe.workers.translation.prompts import encode_sources, read_translations
from wordqe.workers.translation.steps import Steps
from wordqe.workers.translation.translator import Translator

GPU = torch.device("cuda")
FAULTS = {
    "too old: it supports CUDA 12.4 and torch needs 13.0; update the driver": {"driver": 12040},
    "lacks CUDA; install a CUDA build": {"built": None},
    "libcuda.so.1 is not found; add .* LD_LIBRARY_PATH": {"driver": None},
    "fails with CUDA error 803; check nvidia-smi": {"status": 803},
    r"no code for the Test Card \(compute capability 7.0\); .* CUDA 12.6": {"cards": [(7, 0)]},
    "no code .* 10.0.* a newer CUDA": {"cards": [(10, 0)], "built": "12.6", "code": gpus.CUDA_12},
    "sees a GPU but torch doesn't": {"cards": [], "driver": 12020, "built": "12.6"},
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("message", FAULTS)
def test_a_gpu_that_torch_cannot_use_is_an_error(monkeypatch, tmp_path, message):
    gpus.pretend(monkeypatch, tmp_path, **FAULTS[message])
    for start in best_device, best_precision, ShardWorker, lambda: Processes("fp32"):
        with pytest.raises(GpuError, match=f'{message}.*CUDA_VISIBLE_DEVICES=""$'):
            start()


def test_translate_says_so_in_one_line(monkeypatch, tmp_path, command, tiny_m2m):
    gpus.pretend(monkeypatch, tmp_path, driver=12040)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"my dog.\n")))
    status, output, errors = command("translate", "--pair", "en-de", "--translator", tiny_m2m, "--precision", "fp32")
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert "driver is too old" in errors


@pytest.mark.parametrize(
    ("machine", "visible"),
    [
        ({"driver": None, "files": False}, None),
        ({"driver": None, "files": False, "built": None}, "0"),
        ({"status": 34, "files": False}, None),  # only the toolkit's stub of libcuda
        ({"status": 100, "built": None}, None),  # a job that was given none of the node's GPUs
        ({"driver": 12040}, ""),
        ({"driver": None}, "-1"),
        ({"built": None}, "NoDevFiles"),
    ],
    ids=str,
)
def test_no_gpu_or_a_hidden_one_means_the_cpu_in_silence(monkeypatch, tmp_path, recwarn, machine, visible):
    gpus.pretend(monkeypatch, tmp_path, **machine)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert best_device() == torch.device("cpu")
    assert not recwarn


@pytest.mark.parametrize(
    ("card", "code"), [((8, 9), gpus.CUDA_13), ((13, 0), gpus.CUDA_13), ((7, 0), gpus.CUDA_12), ((9, 0), ["sm_90a"])]
)
def test_a_card_runs_code_for_its_generation_and_older_ptx(monkeypatch, tmp_path, card, code):
    gpus.pretend(monkeypatch, tmp_path, cards=[card], code=code)
    assert best_device() == GPU


@pytest.fixture
def triton(monkeypatch, tmp_path):
    """An H100 with all that Triton needs."""
    triton = pytest.importorskip("triton")
    gpus.pretend(monkeypatch, tmp_path)
    (tmp_path / "Python.h").touch()
    monkeypatch.setenv("CC", sys.executable)
    monkeypatch.setattr(sysconfig, "get_path", lambda *_: str(tmp_path))
    monkeypatch.setattr(triton.runtime, "driver", SimpleNamespace(active=None))
    kernels_for.cache_clear()
    yield triton
    kernels_for.cache_clear()


@pytest.mark.parametrize("cause", ["capability 8.0", "be imported", "no C compiler", "no Python.h", "can't start"])
def test_plain_kernels_run_where_tritons_cannot_and_the_user_is_told_once(monkeypatch, tmp_path, caplog, triton, cause):
    assert slow_path(GPU) is None
    {
        "capability 8.0": lambda: gpus.pretend(monkeypatch, tmp_path, cards=[(7, 5)]),
        "be imported": lambda: monkeypatch.setitem(sys.modules, "triton", None),
        "no C compiler": lambda: monkeypatch.setenv("CC", str(tmp_path / "cc")),
        "no Python.h": (tmp_path / "Python.h").unlink,
        "can't start": lambda: delattr(triton.runtime.driver, "active"),
    }[cause]()
    assert kernels_for(GPU) is kernels_for(GPU) is plain
    [told] = caplog.messages
    assert "slower" in told
    assert cause in told


def test_tritons_kernels_run_where_they_can(triton, caplog):
    assert kernels_for(GPU).__name__.endswith("kernels.gpu")
    assert not caplog.messages


@pytest.fixture
def plain_kernels(monkeypatch):
    """The plain kernels as a GPU uses them: with rows that only fill the shape, over caches that hold NaN."""
    make, step = Steps.__init__, Steps._step

    def poisoned(self, *arguments):
        make(self, *arguments)
        for entries in self.cache.history + self.cache.source:
            entries.fill_(torch.nan)

    monkeypatch.setattr(linear, "kernels_for", lambda _: plain)
    monkeypatch.setattr(plain, "_PART", 1 << 17)
    monkeypatch.setattr(Steps, "__init__", poisoned)
    monkeypatch.setattr(Steps, "_step", lambda self, count: step(self, count // 16 * 16 + 16))


@pytest.mark.parametrize(("architecture", "beam"), [("m2m100", 5), ("m2m100", 15), ("marian", 5), ("t5", 5)])
@pytest.mark.slow
def test_plain_kernels_translate_as_generate_does(plain_kernels, one_thread, architecture, beam):
    texts, settings = sentences(20), tiny_settings(architecture, max_tokens=40, beam=beam)
    translator = Translator(settings, best_device())
    translator.decoder.most_slots = 7
    assert search(texts, settings, translator) == generate(architecture, texts, beam)


@pytest.mark.slow
def test_a_search_that_reads_its_reports_late_and_is_short_of_rows_translates_alike(
    plain_kernels, one_thread, monkeypatch
):
    """As on a GPU, where steps are replayed ahead of the host, and some sentences sit a step out."""
    make, step = Steps.__init__, Steps._step
    monkeypatch.setattr(Steps, "__init__", lambda self, *rest: make(self, *rest) or setattr(self, "lag", 2))
    monkeypatch.setattr(Steps, "_step", lambda self, count: step(self, 16))  # 32 rows, for 60 beams
    monkeypatch.setattr(Steps, "_capture", lambda self, count: SimpleNamespace(replay=lambda: self._step(count)))
    monkeypatch.setattr(torch.cuda, "Event", lambda blocking: Mock())
    texts, settings = sentences(40), tiny_settings(max_tokens=40)
    translator, expected = Translator(settings, torch.device("cpu")), generate("m2m100", texts)
    translator.decoder.most_slots = 12
    for part in slice(25), slice(25, 40):
        assert search(texts[part], settings, translator) == expected[part]


@pytest.mark.parametrize("kinds", ["beam", ["beam", "sample"]])
def test_a_plain_step_reads_nothing_on_the_host_and_bounds_its_memory(plain_kernels, kinds):
    """Meta tensors have no values, so whatever a CUDA graph can't hold, a read or a shape from data, raises."""
    sizes = []

    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **(options or {}))
            if isinstance(result, torch.Tensor) and not function._schema.returns[0].alias_info:
                sizes.append(result.numel())
            return result

    settings = tiny_settings("t5", max_tokens=40, generate=kinds)
    batch = decoder._Batch(Translator(settings, torch.device("meta")).decoder, 32).steps
    with torch.no_grad(), Sizes():
        batch._step(150)
    assert max(sizes) <= plain._PART < batch.cache.history[0].numel() / 4


def test_plain_kernels_keep_a_row_that_is_not_numbers_to_itself():
    weight, hidden = torch.randn(50, 8), torch.randn(2, 8)
    hidden[0, 0] = torch.nan
    log_probs, _ = plain.Vocabulary(weight, None, linear.Arithmetic(hidden.device, hidden.dtype).linear)(hidden, 3)
    assert log_probs.isnan().tolist() == [[True] * 3, [False] * 3]


def test_text_processes_follow_the_actors_cores(monkeypatch):
    monkeypatch.setattr(children, "cpu_count", lambda: 64)
    monkeypatch.setattr(sys, "setswitchinterval", lambda _: None)
    assert [children.TextPool(True, cores).processes for cores in (1, 2, 4, 20, None)] == [1, 2, 3, 4, 4]
    assert children.TextPool(False, 4).processes == 0


@pytest.mark.slow
def test_text_processes_give_the_same_rows_without_torch(monkeypatch, capfd):
    monkeypatch.setattr(children, "_FEWEST_ROWS", 2)
    monkeypatch.setattr(sys, "setswitchinterval", lambda _: None)
    english, german = zip(*tiny.pairs(4), strict=True)
    with closing(children.TextPool(True, 1)) as pool:
        # M2M-100's and Marian's tokenizers are slow ones; the others, and the encoder's, are fast.
        for settings in map(tiny_settings, tiny.ARCHITECTURES):
            rows = pa.table({"src": english, "mt": german, "ref": german})
            ids = encode_sources(rows, settings)["source_ids"]
            rows = with_columns(rows, source_ids=ids, output_ids=ids)
            for stage in encode_sources, read_translations, encode_pairs, split_words:
                made = pool.run(stage, rows, settings, rows.column_names)
                assert made == children.TextPool(False).run(stage, rows, settings, rows.column_names)
        modules = pool._executor.submit(lambda: [*sys.modules]).result()
    assert "transformers" in modules
    assert "torch" not in modules
    assert "PyTorch" not in capfd.readouterr().err


@pytest.mark.parametrize(("machine", "message"), [({"driver": None}, "libcuda.so.1"), ({}, "Ray can't see")])
def test_a_build_refuses_a_gpu_that_ray_does_not_count(monkeypatch, tmp_path, machine, message):
    monkeypatch.setattr(cluster.ray, "cluster_resources", dict)
    gpus.pretend(monkeypatch, tmp_path, **machine)
    with pytest.raises(GpuError, match=message):
        cluster._private_sizing(Resources(), 1)
    assert not cluster._private_sizing(Resources(device="cpu"), 1).gpu


def test_a_build_tells_once_of_the_slower_path(monkeypatch, tmp_path):
    gpus.pretend(monkeypatch, tmp_path, cards=[(7, 5)])
    monkeypatch.setattr(sys, "setswitchinterval", lambda _: None)
    monkeypatch.setattr(Stages, "precision", lambda _: "fp16")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    said, threads = [], torch.get_num_threads()
    actors = Pool(cluster.Sizing(gpu=True, threads=threads, cpus=0, most=2), None, Stages(), 1, said.append)
    actors.call = lambda _, call, __, *arguments: call.reply(ShardActor(None, Stages()).start(*arguments))
    for _ in range(2):
        actors._start(Handle(None, True))
    assert len(said) == 1
    assert "plain PyTorch" in said[0]
