from collections.abc import Iterator

from shapebisect.explain.case import Case, place_of
from shapebisect.explain.diagnosis import Diagnosis, Mention, cause
from shapebisect.model.edit import Edit
from shapebisect.model.failure import Place
from shapebisect.model.report import Blame


@cause("cache-of-other-batch")
def cache_of_other_batch(case: Case) -> Iterator[Diagnosis]:
    """A transformers cache was filled for one prompt, and is given to a larger batch without being repeated.

    Example:
        import copy
        from transformers import GPT2Config, GPT2Model
        model = GPT2Model(GPT2Config(n_embd=12, n_layer=1, n_head=2, vocab_size=9))
        with torch.no_grad():
            prompt = model(torch.ones(1, 5).long()).past_key_values
            endings = torch.ones(3, 2).long()
            cache = copy.deepcopy(prompt)
            model(endings, past_key_values=cache)

    Silent on:
        torch.cat([torch.ones(1, 2, 5, 6), torch.ones(3, 2, 2, 6)], dim=-2)
    """
    fault = case.fault
    if fault is None or len(case.operands) != 2 or case.graph.short_title(fault) != "cat":
        return
    if case.traceback.last_package != "transformers" or "cache_utils" not in case.traceback.last_file:
        return
    cached, new = case.operands
    if not cached.shape or not new.shape or cached.shape[0] != 1 or new.shape[0] == 1:
        return
    rows = new.shape[0]
    says = (
        f"the cache has a batch of 1, and is given a batch of {rows}. Suggestion: `batch_repeat_interleave`"
    )
    made_at = place_of(cached) or fault.place
    yield Diagnosis(
        made_at,
        says,
        Blame("user", "a cache needs a row for each row of the batch"),
        also=(Mention(fault.place, f"adds {new.shape} to the cache, which holds {cached.shape}"),),
        edit=_repeated(case, made_at, fault.place),
    )


def _repeated(case: Case, made_at: Place | None, used_at: Place | None) -> Edit | None:
    """Only for a copy: the cache of the prompt itself may serve other batches."""
    makes, call = case.code.statement(made_at), case.code.call(used_at)
    if makes is None or call is None or makes.scope != call.scope or "copy" not in makes.text:
        return None
    cache = call.keyword("past_key_values")
    ids = call.part(call.node.args[0]) if call.node.args else call.keyword("input_ids")
    if cache is None or ids is None or not makes.text.startswith(f"{cache.text} = "):
        return None
    repeat = f"{cache.text}.batch_repeat_interleave(len({ids.text}))"
    return makes.become_lines([makes.text, repeat], "each row of the batch continues the same prompt")
