import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case, source_of
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.spots import Spot
from shapebisect.explain.upstream import entry_of
from shapebisect.model.report import Blame


@cause("float-labels")
def float_labels(case: Case) -> Iterator[Diagnosis]:
    """Class labels are floats, so a transformers classifier takes the task for a multi-label one.

    Example:
        from transformers import BertConfig, BertForSequenceClassification
        config = BertConfig(hidden_size=12, num_hidden_layers=0, vocab_size=9, num_labels=3)
        rows = [{"input_ids": torch.ones(5).long(), "labels": label} for label in (0.0, 2.0)]
        BertForSequenceClassification(config)(**torch.utils.data.default_collate(rows))

    Silent on:
        nn.BCEWithLogitsLoss()(torch.randn(2, 3), torch.tensor([0.0, 2.0]))
    """
    fault = case.fault
    if fault is None or not fault.by_library or len(case.operands) != 2:
        return
    logits, labels = case.operands
    if (
        "bcewithlogits" not in case.graph.short_title(fault).lower()
        or labels.shape != (logits.shape or ())[:1]
    ):
        return
    if not case.traceback.passes_through("transformers") or any(
        it != int(it.real) for it in labels.numbers()
    ):
        return
    blame = Blame("user", "your labels are floats, where a classifier wants integers")
    says = (
        f"the labels are {labels.dtype}, so transformers picks the multi-label loss. Classes must be integers"
    )
    written = list(_labels_in_source(case))
    for given in written:
        whole = f"{given.atom}.long()" if "tensor" in given.text.lower() else f"int({given.text})"
        edit = given.become(whole, "each example has one class, and the loss is cross-entropy")
        yield Diagnosis(given.place, says, blame, edit=edit)
    if not written:
        entry = entry_of(case.graph, labels, lambda it: it.shape == labels.shape)
        yield Diagnosis(source_of(entry), says, blame)


def _labels_in_source(case: Case) -> Iterator[Spot[ast.expr]]:
    """What is put into a dict under the key that transformers reads."""
    for table in case.code.find(ast.Dict, "label"):
        for key, value in zip(table.node.keys, table.node.values, strict=True):
            if isinstance(key, ast.Constant) and key.value in ("label", "labels"):
                yield table.part(value)
    for statement in case.code.find(ast.Assign, "label"):
        if (
            statement.part(statement.node.targets[0])
            .text.replace("'", '"')
            .endswith(('["label"]', '["labels"]'))
        ):
            yield statement.part(statement.node.value)
