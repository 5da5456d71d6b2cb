//! Programs that Debian packages, where they are installed.

mod support;

use std::path::{Path, PathBuf};

use support::{assert_same_as_stock, is_installed, output_and_stats};

#[test]
fn dkjson() {
    if is_installed("lua-dkjson", "/usr/share/lua/5.4/dkjson.lua") {
        assert_same_as_stock(&["--hot=20"], &["packages/json.lua", "3"], 0.5);
    }
}

#[test]
fn penlight() {
    if is_installed("lua-penlight", "/usr/share/lua/5.4/pl/init.lua") {
        assert_same_as_stock(&["--hot=20"], &["packages/penlight.lua", "2"], 0.4);
    }
}

#[test]
fn luacheck() {
    if is_installed("lua-check", "/usr/share/lua/5.1/luacheck/init.lua") {
        assert_same_as_stock(&["--hot=200"], &["packages/lint.lua", "programs/closures.lua"], 0.3);
    }
}

fn lua_files_under(directory: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let files =
        paths.flat_map(|path| if path.is_dir() { lua_files_under(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|it| it == "nse" || it == "lua")).collect()
}

/// Its scripts, and then their libraries. `UNHEAP_LUA_SCRIPTS` sets how many files.
#[test]
fn nmaps_lua_compiles_and_verifies() {
    const NMAP: &str = "/usr/share/nmap";
    if is_installed("nmap-common", NMAP) {
        let mut paths = lua_files_under(Path::new(NMAP));
        paths.sort_by_key(|path| (path.extension() != Some("nse".as_ref()), path.clone()));
        paths.truncate(
            std::env::var("UNHEAP_LUA_SCRIPTS").map_or(5, |count| count.parse().unwrap()),
        );
        let paths: Vec<_> = paths.iter().map(|path| path.to_str().unwrap()).collect();
        let (_, stats) = output_and_stats(&[&["--compile-only", "--verify"], &paths[..]].concat());
        let (files, functions) = (paths.len() as u64, stats.get("compilations"));
        println!("{functions} functions of {files} files compile and verify");
        assert!(functions > files);
    }
}
