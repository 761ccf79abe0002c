"""Random programs over a few tensors of one shape, so that every statement is valid."""

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

QUICK = settings(
    max_examples=30,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],  # shrinking a failure would take minutes
    suppress_health_check=list(HealthCheck),
)
NAMES = ("a", "b", "c")
START = """
a = torch.tensor([[0.5, -1.0, 2.0], [1.5, 0.25, -0.75], [3.0, 1.0, -2.0]])
b = torch.arange(9.0).view(3, 3) / 7
c = a[:1].expand(3, 3).abs()
order = torch.tensor([2, 0, 1])
"""
STATEMENTS = (
    "{0} = {1} + {2}",
    "{0} = 2 - {1} * {2}",
    "{0} = ({1} @ {2}).tanh()",
    "{0} = -{1} / (1 + {2} ** 2)",
    "{0} = 1.5 ** {1}.sin() % 2",
    "{0} = {1}.t()",
    "{0} = {1}.T.contiguous()",
    "{0} = {1}[order]",
    "{0} = {1}[None, ..., :3].squeeze(0)",
    "{0} = torch.where({1} > {2}, {1}, 0.5)",
    "{0} = torch.cat([{1}[:1], {2}[1:]], dim=0)",
    "{0} = torch.stack({1}.unbind(1)[::-1])",
    "{0} = {1}.sort(dim=1, descending=True).values",
    "{0} = F.softmax({1}, dim=-1)",
    "{0} = F.pad({1}, (1, -1), value=2.0)",
    "{0} = torch.einsum('ij,kj->ik', {1}, {2}).clamp(-3, 3)",
    "{0} = nn.LayerNorm(3, eps=0.1)({1})",
    "{0} = nn.Dropout(0.9).eval()({1}) * 1",
    "{0} = nn.LeakyReLU(0.3, inplace=True)({1} * 1)",
    "{0} = {1}.double().float()",
    "{0} += {1}.clone()",
    "{0}.mul_(0.5)",
    "{0}[1] = {1}[0] + 1",
    "{0}[:, 2] *= 3",
    "{0}.diagonal().zero_()",
    "{0}[{1} < 0] = 1.0",
    "with torch.autocast('cpu'): {0} = ({1} @ {2}).float().tanh()",
    "leaf = {1}.clone().requires_grad_(); (leaf.cos() * {2}).sum().backward(); {0} = leaf.grad",
    "{0} = torch.vmap(lambda row: row.flip(0) * 2)({1})",
    "{0} = torch.func.grad(lambda it: (it ** 2).sum())({1})",
)
statements = st.builds(
    lambda text, *names: text.format(*names), st.sampled_from(STATEMENTS), *[st.sampled_from(NAMES)] * 3
)
programs = st.lists(statements, min_size=3, max_size=14)
