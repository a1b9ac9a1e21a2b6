//! Turns a design into a shared library. Verilator runs again when the design's sources change, and the C++ compiler
//! only when Verilator's output does.

mod cache;
mod sources;

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};

use self::cache::{CacheDirectory, compute_fingerprint};
use self::sources::Files;

const RUNTIME_HEADER: &str = include_str!("runtime.h");
const SHIM: &str = include_str!("shim.cpp");

const VERILATOR_FLAGS: &str = "--cc --prefix Vtop --assert --flatten --no-timing -O3 --x-assign unique \
    --x-initial unique --output-split 0 --output-split-cfuncs 2000 -Wno-fatal -Wno-lint -Wno-style -y .";
const COMPILER_FLAGS: &str = "-std=gnu++23 -O1 -w -fPIC -fvisibility=hidden -fcf-protection=none \
    -pthread -DVM_COVERAGE=0 -DVM_SC=0";

#[derive(Clone, Debug)]
pub struct Design {
    pub top: String,
    pub parameters: BTreeMap<String, usize>,
    /// Their files are left out, so that a change to one does not touch this design.
    pub absent_cores: Vec<String>,
    pub patch: Option<Patch>,
    /// A VCD file to write. This takes a build of its own, which runs far slower.
    pub waveform: Option<PathBuf>,
}

/// A change to a copy of one RTL file, in which `text` must occur once.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Patch {
    pub file: &'static str,
    pub text: &'static str,
    pub replacement: &'static str,
}

pub fn get_verilator_version() -> Result<&'static str> {
    static VERSION: LazyLock<Result<String>> =
        LazyLock::new(|| run_command(Command::new("verilator").arg("--version")));
    VERSION.as_deref().map_err(|error| anyhow!("{error:#}"))
}

fn get_verilator_flags() -> Result<Vec<&'static str>> {
    let mut flags: Vec<_> = VERILATOR_FLAGS.split_whitespace().collect();
    // Expression lifting keeps results of function calls in the model's state, where the key erasure tests would find
    // key words that no register holds. Debian's Verilator rejects the flag. Minor versions always have three digits.
    if get_verilator_version()? >= "Verilator 5.052" {
        flags.push("-fno-lift-expr");
    }
    Ok(flags)
}

impl Design {
    /// Calls `load` with the library's path, while nothing else can rebuild it.
    pub(crate) fn build<T>(&self, load: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        let traces = self.waveform.is_some();
        let (rtl, directory) = (sources::collect_rtl(self)?, CacheDirectory::lock(&self.name())?);
        let (model, stamp) = (directory.path.join("library/model.so"), directory.path.join("sources"));
        let sources = compute_fingerprint((&rtl, SHIM));
        // A model that is up to date needs no tools to run.
        if get_verilator_version().is_err() && fs::read_to_string(&stamp).is_ok_and(|last| last == sources) {
            return load(&model);
        }
        let version = get_verilator_version()?;
        fs::remove_file(&stamp).ok();
        let notice = LazyCell::new(|| eprintln!("compiling the RTL, once, into {}", directory.path.display()));
        let code = directory.run_step("code", (version, get_verilator_flags()?, &rtl), |build_directory| {
            LazyCell::force(&notice);
            self.verilate(&rtl, build_directory)
        })?;
        let files = sources::read_generated(&code.join("obj_dir"))?;
        let translation_unit = make_translation_unit(&files);
        directory.run_step(
            "library",
            (version, COMPILER_FLAGS, RUNTIME_HEADER, &files, &translation_unit),
            |build_directory| {
                LazyCell::force(&notice);
                let runtime = build_runtime(traces)?;
                fs::write(build_directory.join("ports.h"), make_port_list(&files["Vtop.h"]))?;
                fs::write(build_directory.join("model.cpp"), &translation_unit)?;
                let mut command = make_compiler_command(&runtime, traces)?;
                command.current_dir(build_directory).arg("-I").arg(code.join("obj_dir")).arg("model.cpp");
                run_command(command.arg(runtime.join("runtime.o")).args(["-shared", "-o", "model.so"])).map(drop)
            },
        )?;
        fs::write(stamp, sources)?;
        load(&model)
    }

    fn name(&self) -> String {
        let parameters = self.parameters.iter().map(|(name, value)| format!("-{name}{value}"));
        let patch = self.patch.map(|patch| format!("-patch{}", compute_fingerprint(patch)));
        let waveform = self.waveform.as_ref().map(|_| "-waveform".into());
        [self.top.clone()].into_iter().chain(parameters).chain(patch).chain(waveform).collect()
    }

    fn verilate(&self, rtl: &Files, directory: &Path) -> Result<()> {
        rtl.iter().try_for_each(|(name, text)| fs::write(directory.join(name), text))?;
        let mut command = Command::new("verilator");
        command.current_dir(directory).args(get_verilator_flags()?).args(["--top-module", &self.top]);
        command.args(self.parameters.iter().map(|(name, value)| format!("-G{name}={value}")));
        command.args(self.waveform.iter().flat_map(|_| ["--trace", "--trace-structs"]));
        run_command(command.args(sources::list_packages(rtl)).arg(format!("{}.sv", self.top))).map(drop)
    }
}

/// One translation unit, since the headers cost more than most of the files. Code that runs once is not optimised.
fn make_translation_unit(files: &Files) -> String {
    let includes = |slow: bool| -> String {
        let selected = files.keys().filter(|name| name.ends_with(".cpp") && name.ends_with("__Slow.cpp") == slow);
        selected.map(|name| format!("#include \"{name}\"\n")).collect()
    };
    format!("{SHIM}{}#pragma GCC optimize(\"O0\")\n{}", includes(false), includes(true))
}

/// From lines such as `VL_IN8(&clk_i,0,0);`.
fn make_port_list(header: &str) -> String {
    let ports = header.lines().map(str::trim).filter(|line| line.starts_with("VL_IN") || line.starts_with("VL_OUT"));
    ports.filter_map(|line| line.split(['&', ',']).nth(1)).map(|name| format!("PORT({name})\n")).collect()
}

/// Returns the directory with Verilator's own library and its precompiled header, which all models share.
fn build_runtime(traces: bool) -> Result<PathBuf> {
    let inputs = (get_verilator_version()?, COMPILER_FLAGS, RUNTIME_HEADER);
    CacheDirectory::lock("runtime")?.run_step(if traces { "waveform" } else { "plain" }, inputs, |build_directory| {
        let parts = ["verilated", "verilated_threads"].into_iter().chain(traces.then_some("verilated_vcd_c"));
        fs::write(
            build_directory.join("runtime.cpp"),
            parts.map(|part| format!("#include \"{part}.cpp\"\n")).collect::<String>(),
        )?;
        fs::write(build_directory.join("runtime.h"), RUNTIME_HEADER)?;
        run_command(make_compiler_command(build_directory, traces)?.current_dir(build_directory).args([
            "-x",
            "c++-header",
            "runtime.h",
        ]))?;
        run_command(
            make_compiler_command(build_directory, traces)?.current_dir(build_directory).args(["-c", "runtime.cpp"]),
        )
        .map(drop)
    })
}

fn make_compiler_command(runtime: &Path, traces: bool) -> Result<Command> {
    let root = run_command(Command::new("verilator").args(["--getenv", "VERILATOR_ROOT"]))?;
    let mut command = Command::new("g++");
    command.args(COMPILER_FLAGS.split_whitespace()).arg(format!("-DVM_TRACE={}", u8::from(traces)));
    command.args(["include", "include/vltstd"].map(|directory| format!("-I{}/{directory}", root.trim())));
    command.arg("-include").arg(runtime.join("runtime.h"));
    Ok(command)
}

fn run_command(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let hint = || format!("cannot run {program}; install Verilator 5 and g++, as with `apt install verilator g++`");
    let output = command.output().with_context(hint)?;
    ensure!(output.status.success(), "{program} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy_owned(output.stdout))
}
