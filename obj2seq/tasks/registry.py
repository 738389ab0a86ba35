"""The registry: all that the loaded plugins provide. It is passed around, never global."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy

from obj2seq.tasks import hooks
from obj2seq.tasks.errors import UserError, unknown
from obj2seq.tasks.kind import Kind, Term
from obj2seq.tasks.metric import Metric
from obj2seq.tasks.plugin_files import import_file
from obj2seq.tasks.reader import Reader
from obj2seq.tasks.spec import TaskSpec
from obj2seq.tasks.teacher import Teacher

_OWN_PLUGINS = ("obj2seq.core.builtin", "obj2seq.plugins.teachers")
"""Our own parts and teachers. They are loaded by name, as an entry point is."""


@dataclass(frozen=True)
class Catalogue[Item]:
    """Things of one sort by name, and the plugin that gave each."""

    what: str
    items: dict[str, Item]
    plugins: dict[str, str]

    def add(self, name: str, item: Item, plugin: str) -> None:
        if name in self.items:
            raise UserError(
                f"The {self.what} '{name}' comes from both {self.plugins[name]} and {plugin}. "
                "Rename one, or leave one plugin out."
            )
        self.items[name], self.plugins[name] = item, plugin

    def get(self, name: str, place: str) -> Item:
        if name not in self.items:
            raise UserError(f"{place}: {unknown(self.what, name, self.items)}")
        return self.items[name]


def _rebuild(plugins: list[object], modules: list[int]) -> "Registry":
    """Unpickle a registry. `modules` are the positions of the plugins that are modules, given by name."""
    return Registry([import_module(str(p)) if at in modules else p for at, p in enumerate(plugins)])


class Registry:
    """The installed plugins, and those given as files or as objects with hooks."""

    def __init__(self, plugins: str | Path | Iterable[str | Path | object] = ()) -> None:
        self._manager = pluggy.PluginManager(hooks.PROJECT)
        self._manager.add_hookspecs(hooks)
        self._manager.load_setuptools_entrypoints(hooks.PROJECT)
        # What a user has to install or pass to get each plugin.
        self._sources = {
            self._manager.get_name(plugin): distribution.project_name
            for plugin, distribution in self._manager.list_plugin_distinfo()
        }
        for module in _OWN_PLUGINS:
            self._manager.register(import_module(module))
            self._sources[module] = hooks.PROJECT
        plugins = [plugins] if isinstance(plugins, str | Path) else plugins
        given = (Path(p).expanduser().resolve() if isinstance(p, str | Path) else p for p in plugins)
        self._given = list(dict.fromkeys(given))
        for plugin in self._given:
            if isinstance(plugin, Path):
                name = "/".join(plugin.parts[-2:]) if plugin.stem == "__init__" else plugin.name
                if self._manager.has_plugin(name):
                    raise UserError(f"{plugin}: another plugin is called {name} too. Rename one.")
                self._manager.register(import_file(plugin), name)
            else:
                self._manager.register(plugin)
        self._check_hooks()
        self.kinds: Catalogue[type[Kind]] = self._collect("kind", lambda kind: kind.name)
        self.metrics: Catalogue[Metric] = self._collect("metric", lambda metric: metric.name)
        self.readers: Catalogue[Reader] = self._collect("reader", lambda reader: reader.name)
        self.teachers: Catalogue[type[Teacher]] = self._collect("teacher", lambda teacher: teacher.name)
        self.specs: Catalogue[Path] = self._collect("spec", lambda path: path.stem)
        self.parts = self._collect_parts()

    def __deepcopy__(self, memo: dict[int, Any]) -> "Registry":
        return self  # It never changes, so copies of a network can share it.

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process loads the same plugins again."""
        modules = [at for at, plugin in enumerate(self._given) if isinstance(plugin, ModuleType)]
        plugins = [plugin.__name__ if isinstance(plugin, ModuleType) else plugin for plugin in self._given]
        return _rebuild, (plugins, modules)

    def _check_hooks(self) -> None:
        """A misspelt hook would otherwise never be called."""
        callers = vars(self._manager.hook)
        for name, caller in callers.items():
            if not caller.has_spec():
                valid = [other for other in callers if callers[other].has_spec()]
                raise UserError(f"{caller.get_hookimpls()[0].plugin_name}: {unknown('hook', name, valid)}")

    @property
    def plugins(self) -> set[str]:
        """The loaded plugins, each by its package or its file's name."""
        return {self._sources.get(name, name) for name, _ in self._manager.list_name_plugin()}

    def providers(self, kinds: Iterable[Kind], metrics: Iterable[str]) -> list[str]:
        """The plugins behind these fields, their terms and these metrics, apart from our own."""
        found = {self.metrics.plugins[name] for name in metrics if name in self.metrics.plugins}
        for kind in kinds:
            adding = (
                h.plugin_name for h in self._manager.hook.obj2seq_terms.get_hookimpls() if h.function(kind)
            )
            found |= {self.kinds.plugins[kind.name], *(self._sources.get(name, name) for name in adding)}
        return sorted(found - {hooks.PROJECT})

    def _provided(self, what: str) -> Iterator[tuple[Any, str]]:
        """Each thing that one hook gives, with its plugin."""
        for hook in getattr(self._manager.hook, f"obj2seq_{what}s").get_hookimpls():
            plugin = self._sources.get(hook.plugin_name, hook.plugin_name)
            yield from ((item, plugin) for item in hook.function())

    def _collect(self, what: str, name_of: Callable[[Any], str]) -> Catalogue[Any]:
        catalogue: Catalogue[Any] = Catalogue(what, {}, {})
        for item, plugin in self._provided(what):
            catalogue.add(name_of(item), item, plugin)
        return catalogue

    def _collect_parts(self) -> dict[str, Catalogue[Any]]:
        """The network's parts, by their sort: backbone, neck and so on."""
        parts: dict[str, Catalogue[Any]] = {}
        for part, plugin in self._provided("part"):
            if not (isinstance(part, type) and hasattr(part, "sort") and hasattr(part, "name")):
                raise UserError(
                    f"{plugin}: obj2seq_parts must give classes that have a `name` and derive from a part "
                    f"in obj2seq.core, such as Neck. It gave {part!r}."
                )
            parts.setdefault(part.sort, Catalogue(part.sort, {}, {})).add(part.name, part, plugin)
        return parts

    def terms(self, kind: Kind) -> dict[str, Term]:
        """A field's own terms, and those that plugins add to it."""
        terms = dict(kind.terms())
        for added in self._manager.hook.obj2seq_terms(kind=kind):
            terms |= added
        return terms

    def callbacks(self) -> list[Any]:
        """The training callbacks of all plugins, made anew."""
        return [callback for given in self._manager.hook.obj2seq_callbacks() for callback in given]

    def spec(self, name_or_file: str | Path) -> TaskSpec:
        """A registered spec, or that in a YAML file."""
        path = Path(name_or_file).expanduser()
        is_file = path.suffix.lower() in (".yaml", ".yml")
        return TaskSpec.read(path if is_file else self.specs.get(str(name_or_file), "--tasks"))
