import ast
from collections.abc import Iterator

from shapebisect.explain.case import Case
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.spots import Spot
from shapebisect.explain.variants import passing
from shapebisect.model.edit import Edit
from shapebisect.model.report import Blame
from shapebisect.render.expressions import spell


@cause("tokens-added")
def tokens_added(case: Case) -> Iterator[Diagnosis]:
    """Tokens were added to a tokenizer, and the model's table was not grown with `resize_token_embeddings`.

    Example:
        from tokenizers import Tokenizer, models
        from transformers import BertConfig, BertModel, PreTrainedTokenizerFast
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.WordLevel({"a": 0}, "a")))
        model = BertModel(BertConfig(hidden_size=12, num_hidden_layers=0, vocab_size=1))
        tokenizer.add_tokens(["<new>"])
        model(**tokenizer("<new>", return_tensors="pt"))

    Silent on:
        nn.Embedding(5, 3)(torch.tensor([5]))
    """
    fault, code = case.fault, case.code
    if fault is None or not case.symptoms.is_about_range or not case.operands:
        return
    ids, build = case.operands[0], case.graph.build_of(fault)
    if build is None or case.graph.short_title(build) != "Embedding" or "pos" in case.called(fault):
        return
    adds = code.calls("add_tokens", "add_special_tokens")
    if not adds or code.calls("resize_token_embeddings") or ids.range is None:
        return
    last = max(adds, key=lambda it: it.node.lineno)
    says = (
        f"adds tokens, but {case.called(fault)} still has {spell(build.args[0])} rows, and is given id "
        f"{int(ids.range.high):,}. Suggestion: `resize_token_embeddings`"
    )
    blame = Blame("user", "the tokenizer has more tokens than the model")
    edit = _resized(last, code.statement(build.place))
    yield Diagnosis(last.place, says, blame, edit=edit, passing=passing(case, "index"))


def _resized(adds: Spot[ast.Call], builds: Spot[ast.stmt] | None) -> Edit | None:
    if (
        builds is None
        or not isinstance(builds.node, ast.Assign)
        or not isinstance(adds.node.func, ast.Attribute)
    ):
        return None
    if builds.scope != adds.scope:
        return None
    model, tokenizer = builds.part(builds.node.targets[0]).text, adds.part(adds.node.func.value).text
    later = max(builds, adds.statement, key=lambda it: it.node.lineno)
    resize = f"{model}.resize_token_embeddings(len({tokenizer}))"
    return later.become_lines([later.text, resize], "the new tokens get rows of their own, to be trained")
