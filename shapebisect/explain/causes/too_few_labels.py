import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.variants import passing
from shapebisect.model.report import Blame


@cause("too-few-labels")
def too_few_labels(case: Case) -> Iterator[Diagnosis]:
    """A transformers classifier is built with a `num_labels` that the data's classes exceed.

    Example:
        from transformers import BertConfig, BertForSequenceClassification
        config = BertConfig(hidden_size=12, num_hidden_layers=0, vocab_size=9)
        BertForSequenceClassification(config)(torch.ones(3, 5).long(), labels=torch.tensor([0, 2, 1]))

    Silent on:
        F.cross_entropy(torch.randn(3, 2), torch.tensor([0, 2, 1]))
    """
    fault = case.fault
    if fault is None or not fault.by_library or len(case.operands) != 2 or not case.symptoms.is_about_range:
        return
    logits, labels = case.operands
    if "entropy" not in case.graph.short_title(fault).lower() or labels.range is None or not logits.shape:
        return
    classes, needed = logits.shape[-1], int(labels.range.high) + 1
    if needed <= classes or not case.traceback.passes_through("transformers"):
        return
    calls = case.code.find(ast.Call, "transformers")
    loads = [
        it for it in calls if it.callee == "from_pretrained" and "Classification" in it.text.partition("(")[0]
    ]
    if not any("Classification" in it.text for it in calls):
        return
    configs = [
        it for it in calls if it.text.partition("(")[0].removesuffix(".from_pretrained").endswith("Config")
    ]
    setters = (
        [it for it in calls if it.keyword("num_labels")]
        or [it for it in configs if "Lora" not in it.callee]
        or loads
    )
    blame = Blame("user", "the data has more classes than the model")
    for call in setters[:2]:
        says = f"`num_labels` is {classes}, and a batch holds label {needed - 1}, which needs {needed}"
        edit = call.with_keyword("num_labels", str(needed), f"the classifier tells {needed} classes apart")
        yield Diagnosis(call.place, says, blame, edit=edit, passing=passing(case, "index"))
