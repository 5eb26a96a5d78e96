"""The ways in which this model can shrink: what each size loses nearby, and the weights that it stands for."""

from pfa_onnx.moves.catalogue import Catalogue
from pfa_onnx.moves.principal import break_even_rank
from pfa_onnx.moves.probes import probe
from pfa_onnx.moves.recipes import recipe_floors
from pfa_onnx.moves.scope import Scope, find_scope
from pfa_onnx.moves.terms import cost_model, real_costs

__all__ = ["Catalogue", "Scope", "break_even_rank", "cost_model", "find_scope", "probe", "real_costs", "recipe_floors"]
