# Installing Debian or Ubuntu packages, for the scripts that source this.
wanted=()

want() { wanted+=("$@"); }

install_wanted() {
  ((${#wanted[@]})) || return 0
  local as_root=()
  ((EUID == 0)) || as_root=(sudo)
  echo "Installing ${wanted[*]}"
  { "${as_root[@]}" apt-get update -qq && "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${wanted[@]}" >/dev/null; } ||
    echo "Could not install ${wanted[*]}. Going on, in case they are here under other names." >&2
  wanted=()
}
