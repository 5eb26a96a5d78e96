"""The clock: latencies for the report, and for --speedup."""

from dataclasses import replace

from pfa_onnx.graph import Feed, Model
from pfa_onnx.pipeline.study import Study
from pfa_onnx.plan import TIME, CostModel, LayerTerm
from pfa_onnx.runtime import latencies, node_times
from pfa_onnx.samples import example_feed

REPORT_SECONDS = 0.4
SPEEDUP_SECONDS = 1.5
TRUST_IN_THE_PROFILE = 0.7  # it misses changes of layout, and slows the smallest layers


def timing_feed(study: Study) -> Feed:
    return example_feed(study.evidence.all, study.options.shapes)


def before_and_after(study: Study, model: Model, seconds: float = REPORT_SECONDS) -> tuple[float, float]:
    """Milliseconds. The two take turns, unless they are too large to be loaded together."""
    subject, feed = study.subject, timing_feed(study)
    models = [subject.graph.model, model]
    turns = [models] if model.size < subject.memory / 2 else [models[:1], models[1:]]
    before, after = (
        time
        for turn in turns
        for time in latencies(
            [subject.runtime.open(each.proto, each.folder, alone=True) for each in turn], feed, seconds
        )
    )
    return before, after


def speed_up(study: Study, model: Model) -> float:
    before, after = before_and_after(study, model, SPEEDUP_SECONDS)
    return before / after


def layer_times(study: Study, model: Model) -> dict[str, float]:
    return node_times(model.proto, model.folder, timing_feed(study), study.subject.runtime)


def timed_costs(study: Study) -> CostModel:
    """The cost model, with each layer's share of the time as it is on this machine."""
    measured, target = layer_times(study, study.subject.graph.model), study.costs.target
    ruled = {term.node: term.at({}, target)[TIME] for term in study.costs.terms if term.node in measured}
    scale = sum(ruled.values()) / (sum(measured[name] for name in ruled) or 1)
    paces = {name: 1 + TRUST_IN_THE_PROFILE * (scale * measured[name] / time - 1) for name, time in ruled.items()}
    terms = [
        replace(term, pace=paces.get(term.node, 1)) if isinstance(term, LayerTerm) else term
        for term in study.costs.terms
    ]
    return CostModel(terms, target)
