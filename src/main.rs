/// Records are made on one thread and dropped on another, which the system's allocator is slow at. This one also
/// gives memory back after a load.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// With several arenas, each holds on to its own peak.
#[unsafe(export_name = "_rjem_malloc_conf")]
static ALLOCATOR_OPTIONS: &[u8; 10] = b"narenas:1\0";

fn main() -> std::process::ExitCode {
    tandem_sync::cli::main()
}
