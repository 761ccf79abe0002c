import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.facts.origins.bindings import Bindings
from shapebisect.facts.origins.written import sources_of
from shapebisect.facts.source import last_name
from shapebisect.model.report import Blame

_LISTS_FILES = ("glob", "rglob", "iglob", "listdir", "iterdir", "scandir", "walk")


@cause("empty-dataset")
def empty_dataset(case: Case) -> Iterator[Diagnosis]:
    """A DataLoader is to shuffle a dataset with no items, as when a pattern matches no file.

    Example:
        import glob
        files = sorted(glob.glob("images/*.png"))
        torch.utils.data.DataLoader(files, shuffle=True)

    Silent on:
        torch.utils.data.DataLoader(range(4), batch_size=0)
    """
    call = case.code.call(case.raised_at)
    if call is None or not case.symptoms.has_no_samples:
        return
    dataset = call.part(call.node.args[0]) if call.node.args else call.keyword("dataset") or call
    sources = sources_of(dataset.node, Bindings(call.index))
    calls = [it for source in sources for it in ast.walk(source) if isinstance(it, ast.Call)]
    mentions = [
        Mention(call.part(it).place, "lists the files of the dataset, which is empty. Is the path right?")
        for it in calls
        if last_name(it) in _LISTS_FILES
    ]
    mentions += [
        Mention(call.part(it).place, f"makes `{dataset.text}`, whose length is 0") for it in sources[1:2]
    ]
    first, *others = [*mentions, Mention(call.place, "is given a dataset whose length is 0")]
    yield Diagnosis(*first, Blame("user", "your dataset is empty"), also=tuple(others))
