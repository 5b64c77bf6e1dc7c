//! What making and keeping a session takes in memory.

use std::process::Command;
use std::thread;

use dnnc::{DType, GraphBuilder, Options, Result, Session, Tensor};

use crate::onnx::{FLOAT, constant, input, model, node};
use crate::{IMAGE, small_cnn, wave};

const MIB: usize = 1 << 20;

/// Runs the calling test again in a process of its own, where no other test takes memory.
fn alone(test: impl FnOnce() -> Result) -> Result {
    const MARK: &str = "DNNC_TEST_IS_ALONE";
    if std::env::var_os(MARK).is_some() {
        return test();
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output =
        command.args(["--exact", thread::current().name().unwrap()]).env(MARK, "1").output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
    Ok(())
}

fn resident_bytes() -> usize {
    status_bytes("RssAnon:")
}

fn status_bytes(key: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(key)?.strip_suffix("kB"));
    kibibytes.unwrap().trim().parse::<usize>().unwrap() << 10
}

#[test]
fn a_hundred_thousand_runs_from_four_threads_give_the_same_bits_in_the_same_memory() -> Result {
    alone(|| {
        let (session, image) = (Session::new(small_cnn()?, &Options::default().threads(2))?, wave(&IMAGE));
        let run = || session.run(&[("image", &image)]).unwrap()["probabilities"].bytes().to_vec();
        let expected = run();
        let resident_after = |runs: usize| {
            thread::scope(|scope| {
                for _ in 0..4 {
                    scope.spawn(|| (0..runs / 4).for_each(|_| assert_eq!(run(), expected)));
                }
            });
            resident_bytes()
        };
        let (warm, last) = (resident_after(2000), resident_after(100_000));
        // The least allocation, if each run leaked one, would come to three times this.
        assert!(last < warm + MIB, "{warm} bytes grew to {last}");
        Ok(())
    })
}

#[test]
fn variants_share_the_weights_that_they_pack_alike() -> Result {
    alone(|| {
        let weight = wave(&[2048, 2048]);
        let parts =
            [input("x", FLOAT, &["n", "2048"]), constant("w", &weight), node("MatMul", &["x", "w"], "y")];
        let session = Session::new(model(&parts)?, &Options::default().threads(1))?;
        let run = |rows: usize| session.run(&[("x", &wave(&[rows, 2048]))]).map(drop);
        run(20)?;
        let first = resident_bytes();
        (21..37).try_for_each(run)?;
        let copies = resident_bytes().saturating_sub(first) / weight.bytes().len();
        assert!(copies <= 4, "16 more variants hold {copies} more copies of the weight");
        Ok(())
    })
}

#[test]
fn a_large_weight_is_not_held_twice_to_transpose_and_pack_it() -> Result {
    const SIDE: usize = 16_400;
    alone(|| {
        let before = status_bytes("VmHWM:");
        let model = {
            let builder = GraphBuilder::new();
            let count = |out: &mut [f32]| out.iter_mut().zip(0..).for_each(|(x, n)| *x = (n % 65_521) as f32);
            let weight = builder.constant(Tensor::build(&[SIDE, SIDE], count).unwrap())?;
            let x = builder.input("x", DType::F32, &[4, SIDE])?;
            builder.build(&[("y", x.matmul(weight.transpose(&[1, 0])?)?)])?
        };
        let session = Session::new(model, &Options::default().threads(1))?;
        let copies = (status_bytes("VmHWM:") - before) as f64 / (4 * SIDE * SIDE) as f64;
        assert!(copies < 1.5, "the peak was {copies:.2} times the weight");

        let last_columns = |out: &mut [f32]| (0..4).for_each(|row| out[(row + 1) * SIDE - 1] = 1.0);
        let y = &session.run(&[("x", &Tensor::build(&[4, SIDE], last_columns).unwrap())])?["y"];
        let expected = Vec::from_iter((1..=SIDE).map(|row| ((row * SIDE - 1) % 65_521) as f32));
        assert_eq!(y.as_slice::<f32>().unwrap(), expected.repeat(4));
        Ok(())
    })
}
