"""Refuses element-wise arguments of different lengths.

Outermost levels may differ in their counts: a short cache may be written beside long queries. But two arguments that
are cut alike, and whose tiles meet in one stored value, are meant to match tile for tile. And an update whose target
has fewer tiles than what is added to it is a sum that lacks its `expand`.
"""

from __future__ import annotations

import itertools

from ..code import Statement, walk
from .flow import Flow


def require_equal(root: list[Statement], flow: Flow) -> None:
    for statement in walk(root):
        if statement.touch and statement.touch.kind != "read" and statement.touch.place is not None:
            views = [*flow.loads(statement), statement.touch.place]
            arrays = {view.array: None for view in views if view.index_map is view.array.map and view.array.is_spread}
            for a, b in itertools.combinations(arrays, 2):
                if a.parameter.index_map.cut() == b.parameter.index_map.cut():
                    a.programs.require_as_many(a.parameter, a.map.levels[0], b.parameter, b.map.levels[0])
            target = statement.touch.place.array
            if target in arrays and (statement.is_atomic or any(view.array is target for view in views[:-1])):
                for term in (each for each in arrays if each is not target and not each.parameter.index_map.cut()[1]):
                    target.programs.require_all_terms(target.parameter, target.map.levels[0], term.map.levels[0])
