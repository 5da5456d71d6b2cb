//! Compiles the unpatched Lua 5.4 sources of `lua-src` together with the hooks in `vm/`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// Stock files that a file in `vm/` includes, and that are therefore not compiled alone.
const WRAPPED: &[&str] = &[
    "lapi.c",
    "lcorolib.c",
    "ldebug.c",
    "ldo.c",
    "lfunc.c",
    "lgc.c",
    "lstrlib.c",
    "ltable.c",
    "ltablib.c",
    "ltm.c",
    "lvm.c",
];

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let stock = find_stock_sources(&out.join("probe"))?;

    // A quoted include looks beside the including file first, so this copy gets our jump table.
    fs::copy(stock.join("lvm.c"), out.join("lvm.c"))?;
    fs::copy("vm/ljumptab.h", out.join("ljumptab.h"))?;

    let mut build = cc::Build::new();
    build.include("vm").include(&stock).opt_level(2).warnings(false);
    build.define("COPIED_INTERPRETER", quoted(out.join("lvm.c").display()).as_str());
    // The VM is part of an executable, so it may reach its own functions and variables directly.
    build.pic(false).flag("-fPIE");
    build.files(c_files(Path::new("vm"))?).files(c_files(Path::new("vm/library"))?);
    build.files(c_files(&stock)?.iter().filter(|file| !WRAPPED.iter().any(|w| file.ends_with(w))));
    build.define("STOCK_JUMPTAB", quoted(stock.join("ljumptab.h").display()).as_str());
    build.define("LUA_COMPAT_5_3", None);
    // Random, unless `--seed` fixes it.
    build.define("luai_makeseed(L)", "({ extern unsigned uh_hash_seed; uh_hash_seed; })");
    if env::var_os("CARGO_FEATURE_STRESS_VM").is_some() {
        for switch in ["LUAI_ASSERT", "HARDSTACKTESTS", "HARDMEMTESTS"] {
            build.define(switch, None);
        }
    }
    configure_platform(&mut build)?;
    // C modules may call any function of the Lua API, so the linker must keep them all.
    build.link_lib_modifier("+whole-archive").try_compile("unheap_lua_vm")?;
    // The tests compile a C module.
    println!("cargo:rustc-env=LUA_HEADERS={}", stock.display());
    println!("cargo:rerun-if-changed=vm");
    Ok(())
}

/// `lua-src` hides its directory, so have it preprocess its files and read the dependency list.
fn find_stock_sources(probe: &Path) -> Result<PathBuf, Box<dyn Error>> {
    let flags = env::var("CFLAGS").unwrap_or_default();
    // SAFETY: a build script has one thread here.
    unsafe { env::set_var("CFLAGS", format!("{flags} -MMD -E")) };
    let built = lua_src::Build::new().out_dir(probe).try_build(lua_src::Lua54);
    // SAFETY: as above; the compiler runs of the probe have ended.
    unsafe { env::set_var("CFLAGS", flags) };

    for entry in fs::read_dir(probe.join("lib"))? {
        let path = entry?.path();
        if path.to_string_lossy().ends_with("lvm.d") {
            let rule = fs::read_to_string(path)?.replace("\\\n", " ");
            let (_, sources) = rule.split_once(": ").ok_or("malformed dependency file")?;
            let (directory, _) = sources.split_once("lvm.c").ok_or("malformed dependency file")?;
            return Ok(directory.trim_start().replace("\\ ", " ").into());
        }
    }
    Err(built.err().unwrap_or("the C compiler wrote no dependency file for lvm.c".into()))
}

fn configure_platform(build: &mut cc::Build) -> Result<(), Box<dyn Error>> {
    if env::var("CARGO_CFG_TARGET_OS")? == "macos" {
        build.define("LUA_USE_MACOSX", None);
        println!("cargo:rustc-link-arg-bins=-Wl,-export_dynamic");
        return Ok(());
    }
    build.define("LUA_USE_LINUX", None);
    println!("cargo:rustc-link-arg-bins=-Wl,--export-dynamic-symbol=lua*");

    // Search where a distribution's `lua5.4` does, so that its packages are found.
    let sources = ["/usr/local/share/lua/5.4", "/usr/local/lib/lua/5.4", "/usr/share/lua/5.4", "."];
    let path = sources.map(|dir| format!("{dir}/?.lua;{dir}/?/init.lua")).join(";");
    let multiarch = format!("/usr/lib/{}-linux-gnu/lua/5.4", env::var("CARGO_CFG_TARGET_ARCH")?);
    let libraries = ["/usr/local/lib/lua/5.4", &multiarch, "/usr/lib/lua/5.4"];
    let cpath = libraries.map(|dir| format!("{dir}/?.so")).join(";")
        + ";/usr/local/lib/lua/5.4/loadall.so;./?.so";
    build.define("LUA_PATH_DEFAULT", quoted(path).as_str());
    build.define("LUA_CPATH_DEFAULT", quoted(cpath).as_str());
    Ok(())
}

fn c_files(directory: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files: Vec<_> =
        fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<_>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "c"));
    files.sort();
    Ok(files)
}

fn quoted(text: impl std::fmt::Display) -> String {
    format!("\"{text}\"")
}
