"""Shows a result in a notebook as the command line shows it."""

from abc import ABC, abstractmethod

from rich.console import Console, RenderableType


class Printed(ABC):
    @abstractmethod
    def __rich__(self) -> RenderableType: ...

    def __repr__(self) -> str:
        lines = Console(width=120, force_jupyter=False).render_lines(self)
        return "\n".join("".join(part.text for part in line).rstrip() for line in lines)
