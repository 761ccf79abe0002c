"""What fails on a GPU, with no GPU. The meta device stands in: like a GPU, it does not check an index."""

import re

import pytest

from shapebisect.facts.symptoms import Symptoms
from shapebisect.failures import kind_of
from shapebisect.model.failure import Failure
from tests.lab import first_line, said

ASSERT = "CUDA error: device-side assert triggered"
CUBLAS = "CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm( handle, opa, opb)`"
ILLEGAL = "CUDA error: an illegal memory access was encountered"

TRAINING = """
    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 12
        def __getitem__(self, index):
            return torch.tensor([1, {token} if index == 9 else 2]), {label} if index == 9 else 3
    words, head = nn.Embedding(20, 6, device="meta"), nn.Linear(12, 10, device="meta")
    for number, (ids, labels) in enumerate(torch.utils.data.DataLoader(Rows(), batch_size=4)):
        logits = head(words(ids.to("meta") + 1).flatten(1))
        loss = F.cross_entropy(logits, labels.to("meta"))
        torch._assert_async(torch.tensor(number < 2), {message!r})
"""


@pytest.mark.parametrize(
    ("slip", "op", "facts"),
    [
        ({"token": 2, "label": 14, "message": ASSERT}, "cross_entropy", ("14", "0 to 9", "item 9")),
        ({"token": 30, "label": 3, "message": CUBLAS}, "Embedding", ("31", "0 to 19")),
    ],
    ids=["a label", "a computed token"],
)
def test_a_late_error_gives_its_op_value_range_and_item_from_one_run(lab, slip, op, facts):
    report = lab.reduce(TRAINING.format(**slip))
    assert (report.status, report.stats.script_runs, report.blame.party) == ("reduced", 1, "user")
    assert report.failure.message == slip["message"] and report.op.endswith(op)
    assert [fact for fact in facts if fact not in said(report)] == []
    assert lab.run(report.repro).error == "IndexError"


def test_a_late_error_with_valid_indices_blames_no_line_and_asks_for_blocking_launches(lab):
    report = lab.reduce(TRAINING.format(token=2, label=3, message=ASSERT), max_runs=1)
    assert (report.code, report.blame.party, report.repro) == ("late-device-error", "unclear", None)
    assert "CUDA_LAUNCH_BLOCKING=1" in report.reason and report.lines[0].evidence == "guessed"


def test_the_run_with_blocking_launches_may_fail_in_other_words():
    def kind(message):
        return kind_of(Failure("exception", "forward", "AcceleratorError", message))

    assert kind(ILLEGAL).recurs_in(kind("operation not supported on global/shared address space").capture)
    assert not kind(ILLEGAL).recurs_in(kind("mat1 and mat2 shapes cannot be multiplied").capture)


def test_a_triton_kernel_is_an_op(lab):
    (lab.folder / "triton/runtime").mkdir(parents=True)
    (lab.folder / "triton/runtime/jit.py").write_text(
        "class JITFunction:\n"
        "    def __init__(self, fn): self.fn = fn\n"
        "    def run(self, *args, grid, warmup): pass\n"
    )
    report = lab.reduce(
        f"""
        from triton.runtime.jit import JITFunction
        @JITFunction
        def scale_rows(x, stride):
            tl.store(x + stride * stride, 0)
        x = torch.ones(4, 3)
        scale_rows.run(x, 3, grid=(4,), warmup=False)
        torch._assert_async(x.mean() < 0, {ILLEGAL!r})
        """,
        max_runs=1,
    )
    assert first_line(report).startswith("scale_rows.run(") and "`scale_rows`" in report.lines[0].why
    assert report.lines[1].place.text.startswith("tl.store")


MOVED = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = nn.Linear(3, 3)
            {built}
        def forward(self, x):
            hidden = self.first(x)
            {used}
    Net().to("meta")(torch.ones(2, 3, device="meta"))
"""


@pytest.mark.parametrize(
    ("built", "used", "edited"),
    [
        (
            "self.more = [nn.LayerNorm(3) for _ in range(2)]",
            "return hidden * self.more[1].weight",
            "self.more = nn.ModuleList([nn.LayerNorm(3) for _ in range(2)])",
        ),
        (
            "self.mask = torch.ones(9, 3).tril()",
            "return hidden * self.mask[:2]",
            'self.register_buffer("mask", torch.ones(9, 3).tril(), persistent=False)',
        ),
        (
            "pass",
            "return hidden + torch.arange(3) * 2",
            "return hidden + torch.arange(3, device=x.device) * 2",
        ),
    ],
    ids=["a plain list", "no buffer", "no device"],
)
def test_a_tensor_left_behind_is_named_with_the_reason(lab, built, used, edited):
    report = lab.reduce(MOVED.format(built=built, used=used))
    edit = report.lines[0].edit
    assert edit.after.strip() == edited
    assert report.passing.condition == "when all is on meta"
    assert lab.record(lab.source.replace(edit.before, edit.after)) is None


def test_optimizer_state_that_was_loaded_before_the_move(lab):
    report = lab.reduce(
        """
        torch.__future__.set_swap_module_params_on_conversion(True)  # as a move to CUDA keeps them
        model = nn.Linear(3, 2, bias=False)
        sgd = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, nesterov=True)
        saved = sgd.state_dict() | {"state": {0: {"momentum_buffer": torch.ones(2, 3)}}}
        sgd.load_state_dict(saved)
        model.to("meta")
        model(torch.ones(3, device="meta")).sum().backward()
        sgd.step()
        """,
        budget=1,
        max_runs=1,
    )
    assert [line.place.text for line in report.lines[:2]] == [
        "sgd.load_state_dict(saved)",
        'model.to("meta")',
    ]
    assert "`momentum_buffer` is on cpu, and its parameter on meta" in said(report)


LEAK = """
    import resource
    model = nn.Sequential(nn.Linear(16, 1024), nn.ReLU(), nn.Linear(1024, 2))
    model(torch.ones(512, 16))
    size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + 150 * 2**20, resource.RLIM_INFINITY))
    outputs, total = [], 0
    for batch in range(200):
        logits = model(torch.ones(512, 16))
        {}
"""


@pytest.mark.parametrize(
    ("keeping", "edited"),
    [
        ("outputs.append(logits)", "outputs.append(logits.detach())"),
        ("total += logits.mean()", "total += logits.mean().detach()"),
    ],
    ids=["a list", "a sum"],
)
def test_memory_that_runs_out_is_traced_to_what_keeps_the_graphs(lab, keeping, edited):
    report = lab.reduce(LEAK.format(keeping))
    assert (report.code, report.repro, report.stats.script_runs) == ("out-of-memory", None, 1)
    assert (first_line(report), report.lines[0].edit.after.strip()) == (keeping, edited)
    assert report.lines[1].place.text.startswith("logits =") and "saved by autograd" in said(report)


def test_memory_that_grows_at_each_step_gives_its_rate(lab):
    report = lab.reduce(
        LEAK.format("logits.sum().backward(); outputs.append(torch.ones(2**19))").replace("200", "400")
    )
    # Each step keeps 2 MiB. The process's resident size also moves with what malloc holds back.
    assert 1 < float(re.search(r"Memory grows by ([\d.]+) MiB a step", said(report))[1]) < 4
    assert report.lines[0].edit is None


@pytest.mark.parametrize(
    ("message", "on_device", "wanted"),
    [
        (
            "CUDA out of memory. Tried to allocate 20.00 MiB. GPU 0 has a total capacity of 8 GiB",
            True,
            20 << 20,
        ),
        ("HIP out of memory. Tried to allocate 2.00 GiB. GPU 0 has", True, 2 << 30),
        (
            "MPS backend out of memory (MPS allocated: 17.10 GB). Tried to allocate 256.00 KB on",
            True,
            1 << 18,
        ),
        ("DefaultCPUAllocator: can't allocate memory: you tried to allocate 4096 bytes.", False, 4096),
        ("DefaultCPUAllocator: not enough memory: you tried to allocate 512 bytes.", False, 512),
    ],
)
def test_each_allocators_words_are_known(message, on_device, wanted):
    symptoms = Symptoms(message)
    assert symptoms.is_out_of_memory
    assert (symptoms.is_out_of_device_memory, symptoms.bytes_wanted) == (on_device, wanted)


@pytest.mark.parametrize(
    ("setting", "failing", "kept"),
    [
        (
            "torch.use_deterministic_algorithms(True)",
            "torch.ones(3).put_(torch.tensor([0]), torch.ones(1))",
            "use_deterministic_algorithms(True)",
        ),
        (
            "with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):",
            "    F.scaled_dot_product_attention(*torch.ones(3, 2, 4))",
            "SDPBackend.FLASH_ATTENTION",
        ),
    ],
    ids=["deterministic", "sdpa_kernel"],
)
def test_a_setting_is_in_the_repro_and_its_line_is_named(lab, setting, failing, kept):
    needless = "torch.backends.cudnn.benchmark = True"
    report = lab.reduce("\n".join(["import torch.nn.attention", needless, setting, failing]))
    assert kept in report.repro.source and needless not in report.repro.source
    assert setting in [it.place.text for it in report.lines]
