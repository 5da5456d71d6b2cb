//! Our own programs, written and generated, must print what they do without the JIT.

mod support;

use support::{assert_same_as_stock, is_installed, output, text};

macro_rules! programs {
    ($($(#[$attribute:meta])* $name:ident)*) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            let path = concat!("programs/", stringify!($name), ".lua");
            assert_same_as_stock(&["--hot=4", "--verify"], &[path], 0.1);
        }
    )*};
}

programs! { numbers tables constructors closures calls collector temporaries
    #[cfg_attr(feature = "stress-vm", ignore = "moving a deep stack at every call is quadratic")]
    recursion
}

/// `UNHEAP_LUA_PROGRAMS` sets how many.
#[test]
fn generated_programs() {
    let count = std::env::var("UNHEAP_LUA_PROGRAMS").unwrap_or("6".into());
    assert_same_as_stock(&["--hot=8"], &["support/generate.lua", "1", &count], 0.3);
}

/// `--jit=off` is the oracle of the other tests, so it is checked against a VM that has no hooks.
#[test]
fn the_hooked_vm_agrees_with_debians() {
    if is_installed("lua5.4", "/usr/bin/lua5.4") {
        let args = [concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/generate.lua"), "1", "30"];
        let debian = std::process::Command::new("/usr/bin/lua5.4").args(args).output().unwrap();
        assert_eq!(output(&[&["--jit=off"], &args[..]].concat()), text(&debian.stdout));
    }
}
