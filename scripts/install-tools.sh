#!/usr/bin/env bash
# Installs whatever is missing of one group of tools, and says so first. If nothing is, it needs neither root
# nor the network.
set -euo pipefail

llvm=22

fail() {
    echo "error: $*" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

as_root() {
    if [[ $(id -u) == 0 ]]; then
        "$@"
    elif has sudo; then
        sudo "$@"
    else
        fail "this needs root, and there is no sudo: $*"
    fi
}

apt_install() {
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "$@"
}

add_llvm_repository() {
    local codename key=/usr/share/keyrings/apt.llvm.org.asc
    # shellcheck source=/dev/null
    codename=$(source /etc/os-release && echo "${UBUNTU_CODENAME:-$VERSION_CODENAME}")
    echo "This system has no LLVM $llvm of its own. Adding LLVM's apt repository, with curl to fetch its key." >&2
    apt_install ca-certificates curl
    as_root curl --fail --silent --show-error --location --output "$key" https://apt.llvm.org/llvm-snapshot.gpg.key
    echo "deb [signed-by=$key] https://apt.llvm.org/$codename/ llvm-toolchain-$codename-$llvm main" |
        as_root tee "/etc/apt/sources.list.d/llvm-$llvm.list" >/dev/null
    as_root apt-get update
}

install_packages() {
    has apt-get || fail "install your system's equivalents of these Debian packages, and point" \
        "LLVM_SYS_221_PREFIX at LLVM $llvm: $*"
    local package missing=()
    for package in "$@"; do
        [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "Installing with apt-get, as root: ${missing[*]}" >&2
    as_root apt-get update
    if [[ ${missing[*]} == *-$llvm-* && -z $(apt-cache madison "llvm-$llvm-dev") ]]; then
        add_llvm_repository
    fi
    apt_install "${missing[@]}"
}

case ${1:-} in
build)
    has cargo || fail "Rust is not installed; see https://rustup.rs"
    if [[ -z ${LLVM_SYS_221_PREFIX:-} ]]; then
        install_packages g++ "llvm-$llvm-dev" "libpolly-$llvm-dev" libzstd-dev zlib1g-dev
    elif ! has c++; then
        install_packages g++
    fi
    ;;
aarch64)
    if ! { has qemu-aarch64 && has aarch64-linux-gnu-gcc; }; then
        install_packages qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
    fi
    triple=aarch64-unknown-linux-gnu
    if [[ ! -d $(rustc --print target-libdir --target $triple) ]]; then
        has rustup || fail "install the standard library for $triple for your Rust toolchain"
        echo "Installing with rustup: the target $triple" >&2
        rustup target add $triple
    fi
    ;;
deploy)
    # The tests open a profile in a browser, measure through ssh, and run modules on an emulated older CPU.
    has chromium || has chromium-browser || has google-chrome || install_packages chromium
    has ssh || install_packages openssh-client
    [[ -x /usr/sbin/sshd ]] || install_packages openssh-server
    has qemu-x86_64 || install_packages qemu-user
    ;;
lit)
    [[ -n ${LLVM_SYS_221_PREFIX:-} ]] || install_packages "llvm-$llvm-tools" "mlir-$llvm-tools"
    ;;
mlir)
    if [[ -z ${LLVM_SYS_221_PREFIX:-} ]]; then
        install_packages "libmlir-$llvm-dev" "mlir-$llvm-tools" "libclang-$llvm-dev" "clang-$llvm"
    elif [[ ! -d $LLVM_SYS_221_PREFIX/include/mlir-c ]]; then
        fail "dnn-mlir needs MLIR $llvm and libclang in $LLVM_SYS_221_PREFIX; install them, or give make MLIR=no"
    fi
    ;;
opencl)
    [[ -e /etc/OpenCL/vendors/pocl.icd ]] || install_packages pocl-opencl-icd ocl-icd-libopencl1
    ;;
python)
    python3 -c 'import ensurepip, venv' 2>/dev/null || install_packages python3 python3-venv
    ;;
rust-lints)
    if ! { cargo fmt --version && cargo clippy --version; } &>/dev/null; then
        has rustup || fail "install rustfmt and clippy for your Rust toolchain"
        echo "Installing with rustup: rustfmt clippy" >&2
        rustup component add rustfmt clippy
    fi
    ;;
*)
    echo "usage: $0 build|aarch64|deploy|lit|mlir|opencl|python|rust-lints" >&2
    exit 2
    ;;
esac
