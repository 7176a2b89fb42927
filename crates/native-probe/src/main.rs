//! A matmul and training steps on libtorch, with no Python. It measures and does not judge.
//!
//! usage: torchup-native cuda|rocm|cpu bf16|fp32 ANSWER_FILE

use std::error::Error;
use std::ffi::CStr;

use tch::nn::{self, Module, OptimizerConfig};
use tch::{Cuda, Device, Kind, Reduction, Tensor};

const SAMPLED_LINES: i64 = 32;
// Few, since the time goes into launching each layer's kernels.
const LAYERS: usize = 2;
const STEPS: usize = 20;
const BATCH_SIZE: i64 = 16;

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [device_name, dtype, answer_file] = &args[..] else {
        return Err("usage: DEVICE DTYPE ANSWER_FILE".into());
    };
    let device = match device_name.as_str() {
        "cuda" => gpu(c"libtorch_cuda.so")?,
        "rocm" => gpu(c"libtorch_hip.so")?,
        _ => Device::Cpu,
    };
    tch::manual_seed(0);
    let (size, kind) = (
        if device.is_cuda() { 4096 } else { 512 },
        if dtype == "bf16" {
            Kind::BFloat16
        } else {
            Kind::Float
        },
    );
    let [a, b] = [(); 2].map(|()| Tensor::randn([size, size], (kind, device)));
    // Side by side, since both spend their time loading kernels.
    let product = std::thread::spawn(move || matmul_errors(&a, &b));
    let (losses, trained_on) = train(device)?;
    let (rms, max) = product.join().map_err(|_| "the matmul failed")?;
    let answer = format!(
        r#"{{"measured": {{"device": "{}", "dtype": "{dtype}", "losses": [{}],
            "comparisons": [{{"name": "product", "rms": {}, "max": {}}}]}}}}"#,
        if trained_on.is_cuda() { "cuda" } else { "cpu" },
        losses.into_iter().map(json).collect::<Vec<_>>().join(", "),
        json(rms),
        json(max),
    );
    std::fs::write(answer_file, answer)?;
    // SAFETY: nothing is left to flush. Tearing CUDA down in order would only take time.
    unsafe { libc::_exit(0) }
}

/// The linker drops libtorch's GPU library, since no symbol of it is named; the GPU then looks absent.
fn gpu(library: &CStr) -> Result<Device, String> {
    // SAFETY: the name is NUL-terminated, and dlerror gives a C string after a failed dlopen.
    unsafe {
        if libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL).is_null() {
            return Err(CStr::from_ptr(libc::dlerror())
                .to_string_lossy()
                .into_owned());
        }
    }
    Cuda::is_available()
        .then_some(Device::Cuda(0))
        .ok_or("libtorch sees no GPU".into())
}

/// The relative RMS and largest errors on a grid of the product, against float64 on the CPU.
fn matmul_errors(a: &Tensor, b: &Tensor) -> (f64, f64) {
    let size = a.size()[0];
    let sample =
        |tensor: &Tensor, dimension| tensor.slice(dimension, 0, size, size / SAMPLED_LINES);
    let exact = |tensor: Tensor| tensor.to_device(Device::Cpu).to_kind(Kind::Double);
    let reference = exact(sample(a, 0)).matmul(&exact(sample(b, 1)));
    let difference = exact(sample(&sample(&a.matmul(b), 0), 1)) - &reference;
    let rms = difference.norm() / reference.norm();
    let max = difference.abs().max() / reference.abs().max();
    (rms.double_value(&[]), max.double_value(&[]))
}

fn train(device: Device) -> Result<(Vec<f64>, Device), tch::TchError> {
    let width = if device.is_cuda() { 1024 } else { 256 };
    let weights = nn::VarStore::new(device);
    let layer = |name: usize, outputs| {
        // As torch.nn.Linear starts out; tch's own default is larger.
        let bound = (width as f64).sqrt().recip();
        let config = nn::LinearConfig {
            ws_init: nn::Init::Uniform {
                lo: -bound,
                up: bound,
            },
            ..Default::default()
        };
        nn::linear(weights.root() / name, width, outputs, config)
    };
    let hidden = (0..LAYERS).fold(nn::seq(), |model, index| {
        model.add(layer(index, width)).add_fn(|x| x.gelu("none"))
    });
    let model = hidden.add(layer(LAYERS, 1));
    let mut optimiser = nn::AdamW::default().build(&weights, 0.2 / width as f64)?;
    let inputs = Tensor::randn([BATCH_SIZE, width], (Kind::Float, device));
    let targets = Tensor::from_slice(&[1.5_f32, -0.5].repeat(BATCH_SIZE as usize / 2))
        .view([-1, 1])
        .to_device(device);
    let (mut losses, mut trained_on) = (Vec::new(), Device::Cpu);
    for _ in 0..STEPS {
        let loss = model.forward(&inputs).mse_loss(&targets, Reduction::Mean);
        optimiser.backward_step(&loss);
        losses.push(loss.double_value(&[]));
        trained_on = loss.device();
    }
    Ok((losses, trained_on))
}

fn json(number: f64) -> String {
    if number.is_finite() {
        format!("{number:e}")
    } else {
        "null".into()
    }
}
