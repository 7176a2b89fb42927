//! Reads a list of visible devices as each runtime does.
//!
//! In all of them an empty list hides every GPU, and the first entry that names no GPU ends the
//! list, as `-1` does. The sources are the CUDA Programming Guide's "CUDA Environment Variables",
//! torch's `_parse_visible_devices`, ROCr's `amd_filter_device.cpp` and HIP's `rocdevice.cpp`.

/// A GPU's index in `Host::gpus`, or `None` for a GPU that cannot be matched with one of those.
pub(super) type HostIndex = Option<usize>;

/// What a runtime does with an entry that names the same GPU as an earlier one.
#[derive(Clone, Copy)]
pub(super) enum OnRepeat {
    /// CUDA finds no GPU at all.
    HideAll,
    /// ROCr ends the list there.
    Stop,
    /// HIP passes over the entry.
    Skip,
}

/// The GPU that one entry names.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Entry<'a> {
    /// This is a position among the GPUs that the runtime has to choose from.
    Position(usize),
    /// This UUID cannot be looked up, and is trusted to name a GPU.
    Uuid(&'a str),
}

/// Applies CUDA's list to `gpu_count` GPUs. `uuids` has one for each of them, if they are known.
pub(super) fn select_for_cuda(
    list: &str,
    gpu_count: usize,
    uuids: Option<&[String]>,
) -> Vec<HostIndex> {
    let available: Vec<HostIndex> = (0..gpu_count).map(Some).collect();
    // The first entry decides the form of all, so an entry of another form ends the list.
    let entries = words(list).map_while(|word| {
        if list.starts_with("GPU-") {
            find_uuid(word, uuids)
        } else if list.starts_with("MIG-") {
            unresolved_uuid(word, "MIG-")
        } else {
            leading_number(word).map(Entry::Position)
        }
    });
    select(entries, &available, OnRepeat::HideAll)
}

/// Applies one of ROCm's lists, in which positions and UUIDs may be mixed.
pub(super) fn select_for_rocm(
    list: &str,
    available: &[HostIndex],
    on_repeat: OnRepeat,
) -> Vec<HostIndex> {
    let entries = words(list).map_while(|word| match word.parse() {
        Ok(position) => Some(Entry::Position(position)),
        Err(_) => unresolved_uuid(word, "GPU-"),
    });
    select(entries, available, on_repeat)
}

fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim)
}

/// CUDA reads a number as `strtoul` does, so `1gpu` is 1.
fn leading_number(word: &str) -> Option<usize> {
    let word = word.strip_prefix('+').unwrap_or(word);
    let digits = word.bytes().take_while(u8::is_ascii_digit).count();
    word[..digits].parse().ok()
}

/// An entry may be the start of a UUID, if only one GPU's starts that way.
fn find_uuid<'a>(word: &'a str, uuids: Option<&[String]>) -> Option<Entry<'a>> {
    let unresolved = unresolved_uuid(word, "GPU-")?;
    let Some(uuids) = uuids else {
        return Some(unresolved);
    };
    let matching: Vec<usize> = (0..uuids.len())
        .filter(|&position| uuids[position].starts_with(word))
        .collect();
    match matching[..] {
        [position] => Some(Entry::Position(position)),
        _ => None,
    }
}

fn unresolved_uuid<'a>(word: &'a str, prefix: &str) -> Option<Entry<'a>> {
    if word.starts_with(prefix) {
        Some(Entry::Uuid(word))
    } else {
        None
    }
}

fn select<'a>(
    entries: impl Iterator<Item = Entry<'a>>,
    available: &[HostIndex],
    on_repeat: OnRepeat,
) -> Vec<HostIndex> {
    let mut seen = Vec::new();
    let mut selected = Vec::new();
    for entry in entries {
        if seen.contains(&entry) {
            match on_repeat {
                OnRepeat::HideAll => return Vec::new(),
                OnRepeat::Stop => break,
                OnRepeat::Skip => continue,
            }
        }
        seen.push(entry);
        match entry {
            Entry::Position(position) if position >= available.len() => break,
            Entry::Position(position) => selected.push(available[position]),
            Entry::Uuid(_) => selected.push(None),
        }
    }
    // UUIDs that were taken on trust cannot add GPUs.
    selected.truncate(available.len());
    selected
}
