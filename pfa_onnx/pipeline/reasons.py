"""Why a layer, or the whole model, was left as it is."""

from collections import Counter

from pfa_onnx.channels import Group
from pfa_onnx.pipeline.obstacles import locked_work
from pfa_onnx.pipeline.study import Study


def why_whole(study: Study, name: str) -> str:
    groups = study.subject.groups_written[name]
    if name in study.scope.excluded or not groups:
        return study.scope.excluded.get(name) or study.subject.channels.whole[name]
    return _why_group_is_whole(study, groups[0])


def _why_group_is_whole(study: Study, group: Group) -> str:
    options, responses = study.options, study.observation.responses
    if group.key in study.scope.excluded:
        return study.scope.excluded[group.key]
    if options.asked == "recipe":
        return "the recipe keeps it whole"
    floor = study.floors[group.key]
    if floor == group.size:
        if any(name not in responses for name in group.writes):
            return "attention heads have no spectrum" if group.heads else "it is too wide to have a spectrum"
        if not all(responses[name].enough for name in group.writes):
            return "there are too few samples to judge a layer this wide by its spectrum"
        others = ", as another layer that shares its channels needs them" if len(group.writes) > 1 else ""
        return f"PFA's recipe keeps all its filters{others}"
    if options.paper:
        return "PFA's recipe keeps all its filters"
    if not study.observation.inputs.keys() >= group.reads.keys():
        return "a layer that reads it has too many inputs to be repaired"
    if study.rounded(group, floor) == group.size:
        return f"no narrower width suits {options.target} (see --round-to)"
    if group.key in study.copies_only:
        where = "this kind of model" if study.evidence.noise else "a classifier's later layers"
        return f"without --data, only exact copies of filters are removed from {where}"
    if options.asked in (None, "kl"):
        return "the guard: cutting it would lose too much for what it saves"
    return "the budget is met at less loss without removing its filters"


def why_unchanged(study: Study) -> str:
    options = study.options
    chosen = options.asked in ("macs", "params", "size", "speedup", "recipe") or options.energy == 1
    if chosen and study.subject.layers:
        return "The model already meets the request. Ask for a smaller one, such as --macs 0.75."
    return commonest_reason(study)


def commonest_reason(study: Study) -> str:
    """Why nothing can be cut, and what to try."""
    options, subject = study.options, study.subject
    if locked := locked_work(subject, least_share=0.5 if subject.layers else 0):
        return " ".join(locked)
    if not subject.layers:
        return "The model has no Conv, Gemm or MatMul with a constant weight that the samples reach. Try quantising it."
    names = [name for name in subject.layers if subject.groups_written[name]] or list(subject.layers)
    reason, _ = Counter(why_whole(study, name) for name in names).most_common(1)[0]
    if study.evidence.synthetic:
        advice = "Give real samples with --data"
    elif options.asked not in (None, "kl", "energy") or (not subject.groups and options.asked):
        advice = "Try --macs 0.75 with no other option, which can also factorise layers"
    else:
        advice = "Try more samples, a higher --max-drop, or a budget such as --macs 0.75"
    return f"The commonest reason: {reason}. {advice}."
