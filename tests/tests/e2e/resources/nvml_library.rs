//! A stand-in for NVIDIA's `libnvidia-ml.so.1`, which `nvml.rs` compiles by itself.
//!
//! The file `$NVML_STAND_IN` has a line for each GPU: model, total bytes, used bytes, percent busy.
//! While there is no such file, every call hangs.

#![allow(non_snake_case)]

use std::{env, fs, thread, time::Duration};

const SUCCESS: u32 = 0;

fn gpus() -> Vec<Vec<String>> {
    loop {
        if let Ok(text) = fs::read_to_string(env::var_os("NVML_STAND_IN").unwrap()) {
            let fields = |line: &str| line.split(',').map(String::from).collect();
            return text.lines().map(fields).collect();
        }
        thread::sleep(Duration::from_millis(20));
    }
}

/// A handle is the GPU's index plus one.
fn field<T: std::str::FromStr>(handle: usize, place: usize) -> T {
    gpus()[handle - 1][place].parse().ok().unwrap()
}

fn put(text: String, buffer: &mut [u8; 64]) -> u32 {
    buffer[..=text.len()].copy_from_slice((text + "\0").as_bytes());
    SUCCESS
}

#[no_mangle]
extern "C" fn nvmlInit_v2() -> u32 {
    SUCCESS
}

#[no_mangle]
extern "C" fn nvmlShutdown() -> u32 {
    SUCCESS
}

#[no_mangle]
extern "C" fn nvmlDeviceGetCount_v2(count: &mut u32) -> u32 {
    *count = gpus().len() as u32;
    SUCCESS
}

#[no_mangle]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: u32, handle: &mut usize) -> u32 {
    *handle = index as usize + 1;
    SUCCESS
}

#[no_mangle]
extern "C" fn nvmlDeviceGetName(handle: usize, name: &mut [u8; 64], _: u32) -> u32 {
    put(field(handle, 0), name)
}

#[no_mangle]
extern "C" fn nvmlDeviceGetUUID(handle: usize, uuid: &mut [u8; 64], _: u32) -> u32 {
    put(format!("GPU-{}0a1b2c3", handle - 1), uuid)
}

/// After its version come the total, the reserved, the free and the used bytes.
#[no_mangle]
extern "C" fn nvmlDeviceGetMemoryInfo_v2(handle: usize, memory: &mut [u64; 5]) -> u32 {
    let (total, used): (u64, u64) = (field(handle, 1), field(handle, 2));
    memory[1..].copy_from_slice(&[total, 0, total.saturating_sub(used), used]);
    SUCCESS
}

#[no_mangle]
extern "C" fn nvmlDeviceGetUtilizationRates(handle: usize, percents: &mut [u32; 2]) -> u32 {
    *percents = [field(handle, 3), 0];
    SUCCESS
}
