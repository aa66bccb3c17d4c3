from effdim.figures import basic_figure, basic_figures

__all__ = ["basic_figure", "basic_figures"]
