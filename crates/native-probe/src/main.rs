//! Runs a matmul and some training steps on libtorch, with no Python, and writes what it measured
//! as JSON. torchup judges the measurements.
//!
//! usage: torchup-native cuda|rocm|cpu bf16|fp32 ANSWER_FILE
//!
//! torchup embeds this one file and builds it on the user's machine, so it has no modules. It
//! writes its JSON by hand, because each dependency would add to the time of that build.

use std::error::Error;
use std::ffi::CStr;
use std::{env, fs, thread};

use tch::nn::{self, Module, OptimizerConfig};
use tch::{Cuda, Device, Kind, Reduction, TchError, Tensor};

/// The product is compared with its reference on this many rows and this many columns.
const SAMPLED_LINES: i64 = 32;
const ROW_DIMENSION: i64 = 0;
const COLUMN_DIMENSION: i64 = 1;

/// The model has few layers, because the time goes into launching each layer's kernels.
const HIDDEN_LAYERS: usize = 2;
const STEPS: usize = 20;
const BATCH_SIZE: i64 = 16;

/// How far a product lies from its reference, relative to the size of the reference.
struct MatmulErrors {
    rms: f64,
    max: f64,
}

struct Training {
    /// The loss at each step.
    losses: Vec<f64>,
    /// The device on which the loss was really computed.
    device: Device,
}

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = env::args().skip(1).collect();
    let [device_name, dtype, answer_file] = args.as_slice() else {
        return Err("usage: DEVICE DTYPE ANSWER_FILE".into());
    };
    let device = match device_name.as_str() {
        "cuda" => open_gpu(c"libtorch_cuda.so")?,
        "rocm" => open_gpu(c"libtorch_hip.so")?,
        _ => Device::Cpu,
    };
    let kind = match dtype.as_str() {
        "bf16" => Kind::BFloat16,
        _ => Kind::Float,
    };

    // The matrices are drawn before the thread starts, so that the seed fixes every random number.
    tch::manual_seed(0);
    let size = if device.is_cuda() { 4096 } else { 512 };
    let a = Tensor::randn([size, size], (kind, device));
    let b = Tensor::randn([size, size], (kind, device));

    // The matmul and the training run side by side, because both spend their time loading kernels.
    let matmul = thread::spawn(move || measure_matmul(&a, &b));
    let training = train(device)?;
    let errors = matmul.join().map_err(|_| "the matmul failed")?;
    fs::write(answer_file, answer_json(dtype, &training, &errors))?;

    // SAFETY: nothing is left to flush. Tearing CUDA down in order would only take time.
    unsafe { libc::_exit(0) }
}

/// Loads libtorch's GPU library, and returns the first GPU.
///
/// The linker drops that library because this program names none of its symbols, and without it
/// libtorch finds no GPU.
fn open_gpu(library: &CStr) -> Result<Device, String> {
    // SAFETY: the name is NUL-terminated.
    let handle = unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL) };
    if handle.is_null() {
        // SAFETY: dlerror returns a C string after a failed dlopen.
        let reason = unsafe { CStr::from_ptr(libc::dlerror()) };
        return Err(reason.to_string_lossy().into_owned());
    }
    if !Cuda::is_available() {
        return Err("libtorch sees no GPU".into());
    }
    Ok(Device::Cuda(0))
}

/// Multiplies two square matrices, and compares a grid of the product with float64 on the CPU.
fn measure_matmul(a: &Tensor, b: &Tensor) -> MatmulErrors {
    let rows_of_a = to_cpu_float64(&sample(a, ROW_DIMENSION));
    let columns_of_b = to_cpu_float64(&sample(b, COLUMN_DIMENSION));
    let reference = rows_of_a.matmul(&columns_of_b);

    let product = a.matmul(b);
    let grid = sample(&sample(&product, ROW_DIMENSION), COLUMN_DIMENSION);
    let difference = to_cpu_float64(&grid) - &reference;

    let rms = difference.norm() / reference.norm();
    let max = difference.abs().max() / reference.abs().max();
    MatmulErrors {
        rms: rms.double_value(&[]),
        max: max.double_value(&[]),
    }
}

/// Returns evenly spaced rows or columns of a matrix.
fn sample(matrix: &Tensor, dimension: i64) -> Tensor {
    let length = matrix.size()[dimension as usize];
    matrix.slice(dimension, 0, length, length / SAMPLED_LINES)
}

fn to_cpu_float64(tensor: &Tensor) -> Tensor {
    tensor.to_device(Device::Cpu).to_kind(Kind::Double)
}

/// Fits a small perceptron to one fixed batch.
fn train(device: Device) -> Result<Training, TchError> {
    let width = if device.is_cuda() { 1024 } else { 256 };
    let weights = nn::VarStore::new(device);
    let model = build_model(&weights, width);
    let learning_rate = 0.2 / width as f64;
    let mut optimiser = nn::AdamW::default().build(&weights, learning_rate)?;

    let inputs = Tensor::randn([BATCH_SIZE, width], (Kind::Float, device));
    let target_values = [1.5_f32, -0.5].repeat(BATCH_SIZE as usize / 2);
    let targets = Tensor::from_slice(&target_values)
        .view([-1, 1])
        .to_device(device);

    let mut training = Training {
        losses: Vec::new(),
        device: Device::Cpu,
    };
    for _ in 0..STEPS {
        let loss = model.forward(&inputs).mse_loss(&targets, Reduction::Mean);
        optimiser.backward_step(&loss);
        training.losses.push(loss.double_value(&[]));
        training.device = loss.device();
    }
    Ok(training)
}

fn build_model(weights: &nn::VarStore, width: i64) -> nn::Sequential {
    let mut model = nn::seq();
    for index in 0..HIDDEN_LAYERS {
        let layer = linear_layer(weights.root() / index, width, width);
        model = model.add(layer).add_fn(|x| x.gelu("none"));
    }
    model.add(linear_layer(weights.root() / HIDDEN_LAYERS, width, 1))
}

/// Makes a layer whose weights start out as torch.nn.Linear's do. tch's own default is larger.
fn linear_layer(path: nn::Path<'_>, inputs: i64, outputs: i64) -> nn::Linear {
    let bound = (inputs as f64).sqrt().recip();
    let config = nn::LinearConfig {
        ws_init: nn::Init::Uniform {
            lo: -bound,
            up: bound,
        },
        ..Default::default()
    };
    nn::linear(path, inputs, outputs, config)
}

fn answer_json(dtype: &str, training: &Training, errors: &MatmulErrors) -> String {
    let device = if training.device.is_cuda() {
        "cuda"
    } else {
        "cpu"
    };
    let losses: Vec<String> = training.losses.iter().copied().map(json_number).collect();
    let losses = losses.join(", ");
    let rms = json_number(errors.rms);
    let max = json_number(errors.max);
    format!(
        r#"{{"measured": {{"device": "{device}", "dtype": "{dtype}", "losses": [{losses}],
            "comparisons": [{{"name": "product", "rms": {rms}, "max": {max}}}]}}}}"#
    )
}

/// JSON has no NaN and no infinity, so those are written as null.
fn json_number(number: f64) -> String {
    if number.is_finite() {
        format!("{number:e}")
    } else {
        "null".into()
    }
}
