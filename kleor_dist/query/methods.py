"""The methods. All that sets one apart is in its entry here, and no other module tests its name."""

from typing import NamedTuple


class Method(NamedTuple):
    name: str
    heading: str  # what each case that it finds is called
    why_empty: str  # with places for "further ", and for the constraints
    finds_nun: bool = True
    finds_semi_factuals: bool = True  # around the NUN; otherwise, the cases nearest the query
    nearer_than_nun: bool = False  # A semi-factual must be nearer the query than the NUN is.
    counts_features: bool = False  # First come those that are nearer in the most features.

    def needs_classes(self, *, has_against: bool) -> bool:
        """Whether it has to know the queries' own."""
        return self.finds_semi_factuals or (self.finds_nun and not has_against)


METHODS = {
    method.name: method
    for method in (
        Method(
            "global-sim",
            "semi-factual",
            "No {}case of the query's class{} is nearer to it than its NUN is.",
            nearer_than_nun=True,
        ),
        Method("sim-miss", "semi-factual", "No {}case{} has the query's class."),
        Method(
            "attr-sim",
            "semi-factual",
            "No {}case of the query's class{} is nearer to it than its NUN in any feature.",
            counts_features=True,
        ),
        Method(
            "counterfactual",
            "counterfactual",
            "No {}unlike case{} is left.",
            finds_semi_factuals=False,
        ),
        Method(
            "similar",
            "similar case",
            "No {}case{} is left.",
            finds_nun=False,
            finds_semi_factuals=False,
        ),
    )
}
