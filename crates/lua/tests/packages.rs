//! Programs that Debian packages, where they are installed.

mod support;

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

/// `UNHEAP_LUA_SCRIPTS` sets how many of its files.
#[test]
fn nmaps_scripts_compile_and_verify() {
    const SCRIPTS: &str = "/usr/share/nmap/scripts";
    if is_installed("nmap-common", SCRIPTS) {
        let entries = std::fs::read_dir(SCRIPTS).unwrap();
        let mut paths: Vec<_> =
            entries.map(|entry| entry.unwrap().path().display().to_string()).collect();
        paths.retain(|path| path.ends_with(".nse"));
        paths.sort();
        paths.truncate(
            std::env::var("UNHEAP_LUA_SCRIPTS").map_or(5, |count| count.parse().unwrap()),
        );
        let args =
            ["--compile-only", "--verify"].into_iter().chain(paths.iter().map(String::as_str));
        let (_, stats) = output_and_stats(&args.collect::<Vec<_>>());
        assert!(stats.get("compilations") > paths.len() as u64);
    }
}
