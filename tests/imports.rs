//! Imports point one way: no file needs, however indirectly, one that needs it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

type Module = Vec<String>;
type Graph = BTreeMap<Module, BTreeSet<Module>>;

/// Each module's source, without its unit tests.
struct Sources(BTreeMap<Module, String>);

impl Sources {
    fn read(folder: &str) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
        let mut sources = BTreeMap::new();
        for file in walkdir::WalkDir::new(&root).into_iter().map(Result::unwrap) {
            let path = file.path().strip_prefix(&root).unwrap().to_str().unwrap();
            let Some(path) = path.strip_suffix(".rs").filter(|it| !it.ends_with("tests")) else {
                continue;
            };
            let module = path
                .split('/')
                .filter(|it| !["mod", "main", "lib"].contains(it));
            let text = fs::read_to_string(file.path()).unwrap();
            let product = text.split("mod tests {").next().unwrap();
            sources.insert(module.map(Into::into).collect(), product.into());
        }
        Self(sources)
    }

    /// The other modules that each module imports from.
    fn graph(&self) -> Graph {
        let needs = |module: &Module| -> BTreeSet<Module> {
            let imports = self.imports(module);
            let found = imports.iter().filter_map(|path| self.resolve(module, path));
            found.filter(|it| it != module).collect()
        };
        Graph::from_iter(self.0.keys().map(|it| (it.clone(), needs(it))))
    }

    /// The path of each item that a module imports.
    fn imports(&self, module: &Module) -> Vec<Module> {
        let code = self.0[module]
            .lines()
            .filter(|line| !line.trim().starts_with("//"));
        let code = String::from_iter(code.flat_map(|line| [" ", line]));
        let trees = code
            .split(';')
            .filter_map(|statement| Some(statement.rsplit_once(" use ")?.1));
        trees.flat_map(paths).collect()
    }

    /// The module that defines what a path names, following re-exports. `None` for other crates.
    fn resolve(&self, from: &Module, path: &[String]) -> Option<Module> {
        let mut module = from.clone();
        for (index, name) in path.iter().enumerate() {
            let child = [&module[..], std::slice::from_ref(name)].concat();
            match name.as_str() {
                "crate" => module.clear(),
                "super" => drop(module.pop()),
                "self" | "*" => {}
                _ if self.0.contains_key(&child) => module = child,
                _ if index == 0 => return None,
                _ => return Some(self.origin(&module, name).unwrap_or(module)),
            }
        }
        Some(module)
    }

    fn origin(&self, module: &Module, name: &str) -> Option<Module> {
        self.imports(module)
            .iter()
            .find_map(|path| match path.last()?.as_str() {
                "*" => self
                    .resolve(module, path)
                    .filter(|it| self.defines(it, name)),
                last if last == name => self.resolve(module, path),
                _ => None,
            })
    }

    fn defines(&self, module: &Module, name: &str) -> bool {
        let words = self.0[module].split(|c: char| !c.is_alphanumeric() && c != '_');
        let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
        // A custom resource's type is derived from its `kind`.
        let kinds = ["struct", "enum", "fn", "const", "trait", "type", "kind"];
        words
            .windows(2)
            .any(|pair| kinds.contains(&pair[0]) && pair[1] == name)
    }
}

/// `a::{b, c::d}` is `a::b` and `a::c::d`.
fn paths(tree: &str) -> Vec<Module> {
    let (mut all, mut path, mut branches) = (Vec::new(), Module::new(), vec![0]);
    for part in format!("{tree},").split_inclusive(['{', '}', ',']) {
        let (text, mark) = part.split_at(part.len() - 1);
        let names = text
            .split("::")
            .filter_map(|name| name.split_whitespace().next());
        let before = path.len();
        path.extend(names.map(Into::into));
        if mark == "{" {
            branches.push(path.len());
            continue;
        }
        all.extend((path.len() > before).then(|| path.clone()));
        if mark == "}" {
            branches.pop();
        }
        path.truncate(branches.last().copied().unwrap_or(0));
    }
    all
}

fn module(path: &str) -> Module {
    path.split('/').map(Into::into).collect()
}

/// The modules that are on a circle of imports, or between two circles.
fn in_circles(mut graph: Graph) -> Vec<String> {
    // What needs nothing that is left, or is needed by nothing, is in no circle.
    while let Some(free) = graph.iter().find_map(|(module, needs)| {
        let is_needed = || graph.values().any(|needs| needs.contains(module));
        (!needs.iter().any(|it| graph.contains_key(it)) || !is_needed()).then(|| module.clone())
    }) {
        graph.remove(&free);
    }
    graph.keys().map(|it| it.join("/")).collect()
}

#[test]
fn no_file_of_the_product_imports_itself_by_way_of_others() {
    let graph = Sources::read("src").graph();
    assert!(graph[&module("guard/store")].contains(&module("engine/store")));
    assert_eq!(in_circles(graph), [""; 0]);
}

#[test]
fn no_file_of_the_testkit_imports_itself_by_way_of_others() {
    let graph = Sources::read("testkit/src").graph();
    assert!(graph[&module("real/broker")].contains(&module("cluster/process")));
    assert_eq!(in_circles(graph), [""; 0]);
}

#[test]
fn the_rules_need_neither_the_network_nor_a_runtime() {
    let sources = Sources::read("src");
    let of_rules = |module: &&Module| module.first().is_some_and(|it| it == "retention");
    let modules = sources.0.keys().filter(of_rules);
    let imports = BTreeSet::from_iter(modules.flat_map(|module| sources.imports(module)));

    let is_ours = |path: &&Module| path[0] == "crate";
    let ours = BTreeSet::from_iter(imports.iter().filter(is_ours).map(|path| &path[1]));
    assert_eq!(Vec::from_iter(ours), ["api", "protocol", "retention"]);
    assert!(imports.iter().all(|path| path[0] != "tokio"));
}

/// From the bottom up. A module imports only from the floors below its own.
const FLOORS: [&[&str]; 9] = [
    &["api", "protocol", "apiserver", "words"],
    &["retention", "kubeconfig", "leader"],
    &["pinot"],
    &["engine", "sidecar"],
    &["guard", "sweep", "discovery", "telemetry"],
    &["run", "setup"],
    &["controller"],
    &["cli"],
    &["simulation"],
];

#[test]
fn each_module_imports_only_from_the_floors_below_it() {
    let floor = |name: &str| {
        let floor = FLOORS.iter().position(|floor| floor.contains(&name));
        floor.unwrap_or_else(|| panic!("the module {name} is on no floor"))
    };
    for (module, needs) in Sources::read("src").graph() {
        let Some(from) = module.first() else { continue };
        for to in needs.iter().filter_map(|it| it.first()) {
            assert!(
                to == from || floor(to) < floor(from),
                "{module:?} imports {to}"
            );
        }
    }
}
