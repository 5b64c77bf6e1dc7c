//! `dnnc tune` and its worker. Each search ends by its count of trials, and nothing depends on what is faster.

use std::fs;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use dnnc::measure::runner::Runner;
use dnnc::tune::{Outcome, Tune};
use dnnc::{Model, Options};
use serde_json::{Value, json};

use crate::Folder;

const PRODUCT: &str = "func.func @main(%x: tensor<4x16xf32>) -> tensor<4x16xf32> {
  %w = graph.seeded {seed = 1, of = tensor<16x16xf32>}
  %0 = graph.matmul %x, %w
  func.return %0
}
";

/// The real worker, behind a filter that notes each start. In place of its verdict on the first candidate, which
/// follows those on the whole model and on the default schedule, the filter does `$3`.
const FAULTY: &str = r#"
echo >> "$1/starts"
"$2" serve 2>/dev/null | while read -r answer; do
  case $answer in *sound*) loads=$((loads + 1));; esac
  if [ "$loads" = 3 ] && mkdir "$1/fault" 2>/dev/null; then eval "$3"; else printf '%s\n' "$answer"; fi
done"#;

impl Folder {
    fn with_product() -> Self {
        let folder = Self::new();
        folder.write("product.mlir", PRODUCT);
        folder
    }

    fn tuning_file(&self) -> PathBuf {
        self.0.path().join("dnnc/tuning.json")
    }

    fn journals(&self) -> Vec<Value> {
        let files = fs::read_dir(self.tuning_file().with_extension("trials")).unwrap();
        files.map(|file| serde_json::from_slice(&fs::read(file.unwrap().path()).unwrap()).unwrap()).collect()
    }

    /// Tunes through the library with a shell script as the worker, and counts how often that was started.
    fn tune_with(&self, script: &str, argument: &str) -> (dnnc::Result<Outcome>, usize) {
        let folder = self.0.path().to_str().unwrap();
        let runner =
            Runner::program(["sh", "-c", script, "sh", folder, env!("CARGO_BIN_EXE_dnnc"), argument]);
        let mut tune = Tune::new(Duration::from_secs(3600), vec![runner]);
        tune.trials = Some(3);
        let options = Options::default().threads(1).optimize(false).tuning(self.tuning_file());
        let outcome =
            Model::from_text(PRODUCT).unwrap().tune(&[], &options, &tune, |_| ControlFlow::Continue(()));
        (outcome, fs::read(self.0.path().join("starts")).unwrap_or_default().len())
    }
}

#[test]
fn tunes_resume_and_compiles_follow_the_file() {
    let folder = Folder::with_product();
    let kernel = |threads| {
        folder.json(&format!("compile product.mlir -O0 --threads {threads} -o product.dnn"));
        folder.json("inspect product.dnn")["kernels"][0].clone()
    };
    for tried in [2, 4] {
        let reply = folder.json("tune product.mlir -O0 --threads 1 --seconds 3600 --trials 2");
        assert_eq!((&reply["trials"], &reply["dropped"]["wrong"]), (&json!(2), &json!(0)), "{reply}");
        assert!(reply["after_ms"].as_f64().unwrap() <= reply["before_ms"].as_f64().unwrap());
        assert_eq!(folder.journals()[0]["trials"].as_array().unwrap().len(), tried);
    }

    let (journal, plain) = (folder.journals().remove(0), "for d1, for d0, for d2");
    // Each compile must see the latest results, whatever the compile cache holds.
    for latest in ["for d0, for d1, for d2", plain] {
        let records = json!({ journal["kernel"].as_str().unwrap(): { "schedules": [latest], "scale": 0.9 } });
        let file = json!({ "version": 1, "hardware": { journal["hardware"].as_str().unwrap(): records } });
        fs::write(folder.tuning_file(), file.to_string()).unwrap();
        assert_eq!(kernel(1)["schedules"], json!([latest]));
    }
    assert!(kernel(1)["reason"].as_str().unwrap().ends_with("tuned by measurement"));
    assert!(!kernel(2)["reason"].as_str().unwrap().contains("tuned"), "results are for one thread count");

    let pipeline = format!(
        "--pass-pipeline=host{{threads=1 until=tensor tuning=\"{}\"}}",
        folder.tuning_file().display()
    );
    let opt = Command::new(env!("CARGO_BIN_EXE_dnn-opt"))
        .args([&pipeline, "product.mlir"])
        .current_dir(&folder.0)
        .output();
    assert!(String::from_utf8_lossy(&opt.as_ref().unwrap().stdout).contains(plain), "{opt:?}");
}

#[test]
fn a_damaged_file_stops_a_tune_but_no_other_command() {
    let folder = Folder::with_product();
    fs::create_dir_all(folder.tuning_file().parent().unwrap()).unwrap();
    fs::write(folder.tuning_file(), "{").unwrap();
    for (command, code) in [("tune product.mlir", 1), ("inspect product.mlir", 0)] {
        let output = folder.run(command);
        assert_eq!(output.status.code(), Some(code));
        assert!(String::from_utf8_lossy(&output.stderr).contains("tuning.json is damaged"), "{output:?}");
    }
    assert_eq!(fs::read(folder.tuning_file()).unwrap(), b"{");
}

#[test]
fn no_time_means_no_trials() {
    let reply = Folder::with_product().json("tune product.mlir --seconds 0");
    assert_eq!((&reply["trials"], &reply["after_ms"]), (&json!(0), &reply["before_ms"]));
}

#[test]
fn a_wrong_candidate_is_dropped_and_the_worker_restarted() {
    let (outcome, starts) = Folder::new().tune_with(FAULTY, r#"echo '{"ok":"wrong"}'"#);
    let outcome = outcome.unwrap();
    assert_eq!((outcome.trials, outcome.dropped.wrong, starts), (3, 1, 2));
}

#[test]
fn a_crash_is_dropped_and_the_worker_restarted() {
    let (outcome, starts) = Folder::new().tune_with(FAULTY, "kill -KILL $$; exit");
    let outcome = outcome.unwrap();
    assert_eq!((outcome.trials, outcome.dropped.crashed, starts), (3, 1, 2));
}

#[test]
fn a_hang_is_dropped_and_the_worker_restarted() {
    let (outcome, starts) = Folder::new().tune_with(FAULTY, "true");
    let outcome = outcome.unwrap();
    assert_eq!((outcome.trials, outcome.dropped.hung, starts), (3, 1, 2));
}

#[test]
fn a_program_that_is_no_worker_is_an_error() {
    let error = Folder::new().tune_with("yes hello", "").0.unwrap_err().to_string();
    assert_eq!(error, "runner 'sh': it does not answer as dnn-run does");
}
