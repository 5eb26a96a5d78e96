"""The clock: latencies for the report, and for --speedup."""

from dataclasses import replace

from pfa_onnx.graph import Feed, Model
from pfa_onnx.pipeline.study import Study
from pfa_onnx.plan import TIME, CostModel, LayerTerm
from pfa_onnx.report import Latency
from pfa_onnx.runtime import Comparison, Session, compare, describe, latencies, node_times
from pfa_onnx.samples import example_feed

# The longest wait for a steady ratio. An idle machine gives one at once.
REPORT_SECONDS = 3
SPEEDUP_SECONDS = 8
TRUST_IN_THE_PROFILE = 0.7  # it misses changes of layout, and slows the smallest layers


def timing_feed(study: Study) -> Feed:
    return example_feed(study.evidence.all, study.options.shapes)


def before_and_after(study: Study, model: Model, most_seconds: float) -> Comparison:
    subject, feed = study.subject, timing_feed(study)
    models = [subject.graph.model, model]

    def opened(model: Model) -> Session:
        return subject.runtime.open(model.proto, model.folder, timed=True)

    if model.size >= subject.memory / 2:  # too large to be loaded together, so each is loaded for its turn
        return compare(lambda: [latencies([opened(each)], feed)[0] for each in models], most_seconds)
    sessions = [opened(each) for each in models]
    return compare(lambda: latencies(sessions, feed), most_seconds)


def latency(study: Study, model: Model) -> Latency:
    timed = before_and_after(study, model, REPORT_SECONDS)
    shapes = {name: list(array.shape) for name, array in timing_feed(study).items()}
    return Latency(timed.before_ms, timed.after_ms, describe(study.subject.runtime), shapes, timed.low, timed.high)


def speed_up(study: Study, model: Model) -> float:
    return before_and_after(study, model, SPEEDUP_SECONDS).speedup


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
