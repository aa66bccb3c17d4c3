from effdim.figures.profile import convergence_figure

__all__ = ["convergence_figure"]
