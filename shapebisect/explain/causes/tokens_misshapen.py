from collections.abc import Iterator

from shapebisect.explain.case import Case, source_of
from shapebisect.explain.diagnosis import Diagnosis, cause
from shapebisect.explain.upstream import entry_of
from shapebisect.model.argument import Ref
from shapebisect.model.report import Blame
from shapebisect.model.value import Value, is_inexact
from shapebisect.model.variables import ModuleCall, Names, ObjectRef


@cause("tokens-misshapen")
def tokens_misshapen(case: Case) -> Iterator[Diagnosis]:
    """A transformers model gets more tokens than it has positions, or each row of them in a batch of its own.

    Example:
        from transformers import BertConfig, BertModel
        bert = BertModel(BertConfig(hidden_size=12, num_hidden_layers=0, max_position_embeddings=16))
        ids = torch.ones(2, 25).long()
        bert(ids)

    Silent on:
        from transformers import BertConfig, BertModel
        bert = BertModel(BertConfig(hidden_size=12, num_hidden_layers=0, vocab_size=9))
        bert(torch.full((2, 5), 9))
    """
    call = next(
        (it for it in case.trace.variables.calls if not it.end and _is_of_transformers(case, it)), None
    )
    ids = _ids_given(case, call) if call else None
    if call is None or ids is None or ids.shape is None or case.traceback.last_package != "transformers":
        return
    first = entry_of(case.graph, ids, lambda it: it.shape == ids.shape)
    if len(ids.shape) == 3 and ids.shape[1] == 1:
        says = (
            f"the ids have shape {ids.shape}, with an axis too many. With `return_tensors`, a tokenizer "
            "gives one text as a batch of one. Suggestion: `.squeeze(0)` on each of its tensors"
        )
        yield Diagnosis(source_of(first), says, Blame("user", "the model takes ids of two axes"))
    elif (positions := _positions(case, call)) < ids.shape[-1] and positions in case.symptoms.numbers:
        says = (
            f"there are {ids.shape[-1]:,} tokens in a row, and the model has {positions:,} positions. "
            f"Suggestion: `truncation=True, max_length={positions}` for the tokenizer"
        )
        yield Diagnosis(source_of(first), says, Blame("user", "the text is longer than the model can take"))


def _is_of_transformers(case: Case, call: ModuleCall) -> bool:
    return "vocab_size" in _config_of(case, call)


def _config_of(case: Case, call: ModuleCall) -> Names:
    objects = case.trace.variables.objects
    model = objects[call.module.index] if isinstance(call.module, ObjectRef) else None
    config = model.attributes.get("config") if model and not model.is_users else None
    return objects[config.index].attributes if isinstance(config, ObjectRef) else {}


def _positions(case: Case, call: ModuleCall) -> float:
    positions = _config_of(case, call).get("max_position_embeddings")
    return positions if isinstance(positions, int) else float("inf")


def _ids_given(case: Case, call: ModuleCall) -> Value | None:
    given = call.args[0] if isinstance(call.args, tuple) and call.args else call.kwargs.get("input_ids")
    value = case.graph.values.get(given.id) if isinstance(given, Ref) else None
    return value if value is not None and not is_inexact(value.dtype) else None
