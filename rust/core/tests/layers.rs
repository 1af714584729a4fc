//! A layer imports only lower layers, and the modules of one layer have no import cycle.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

const LAYERS: [&str; 12] = [
    "base",
    "simd",
    "linalg",
    "source",
    "image",
    "duplicates",
    "dense",
    "search",
    "assign",
    "pipeline",
    "encode",
    "train",
];

fn list_modules(directory: &str) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(directory);
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.file_stem().unwrap().to_string_lossy().into_owned(), path))
}

/// The identifier that follows each occurrence of `root` in the file at `path`.
fn list_imports(root: &str, path: &Path) -> Vec<String> {
    let name = |rest: &str| rest.chars().take_while(|&c| c.is_alphanumeric() || c == '_').collect();
    fs::read_to_string(path).unwrap().split(root).skip(1).map(name).collect()
}

#[test]
fn layers_import_only_lower_layers() {
    for (layer, _) in list_modules("").filter(|(name, _)| name != "lib") {
        let layer_index = LAYERS.iter().position(|&name| name == layer).expect("a listed layer");
        for (_, path) in list_modules(&layer) {
            for imported in list_imports("crate::", &path) {
                assert!(
                    LAYERS[..=layer_index].contains(&&*imported),
                    "{path:?} uses crate::{imported}"
                );
            }
        }
    }
}

#[test]
fn modules_have_no_import_cycle() {
    for layer in LAYERS {
        let mut remaining: BTreeMap<_, _> = list_modules(layer)
            .map(|(name, path)| (name, list_imports("super::", &path)))
            .collect();
        while !remaining.is_empty() {
            let leaf = remaining
                .iter()
                .find(|(_, imported)| !imported.iter().any(|name| remaining.contains_key(name)));
            let name = leaf
                .unwrap_or_else(|| panic!("an import cycle in {layer}: {remaining:?}"))
                .0
                .clone();
            remaining.remove(&name);
        }
    }
}
