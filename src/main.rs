/// Records are made on one thread and dropped on another, which the system's allocator is slow at. This one also
/// gives memory back after a load.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> std::process::ExitCode {
    tandem_sync::cli::main()
}
