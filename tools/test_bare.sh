#!/usr/bin/env bash
# Makes a minimal root of this machine's Debian release, and runs in_bare_root.sh there as a user.
# It needs root. The root is kept, so that a second run downloads and compiles little.
set -euo pipefail
cd "$(dirname "$0")/.."

# The mounts exist for this process alone, so that deleting the root can never reach through one.
if [ "${1:-}" != --unshared ]; then
  as_root=()
  [ "$(id -u)" = 0 ] || as_root=(sudo --preserve-env)
  exec "${as_root[@]}" unshare --mount --propagation private tools/test_bare.sh --unshared "$@"
fi
shift

root=$PWD/build/bare/root
if [ ! -e "$root/.complete" ]; then
  apt-get update -qq
  apt-get install -y -qq debootstrap
  release=$(. /etc/os-release && echo "$VERSION_CODENAME")
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' "Origin: Debian" "Codename: $release" | sed -n 1p)
  eval "$(apt-config shell apt_proxy Acquire::http::Proxy)"
  rm -rf "$root"
  mkdir -p "$root"
  http_proxy=${apt_proxy:-${http_proxy:-}} debootstrap --variant=minbase \
    --include=ca-certificates,make,python3,python3-venv "$release" "$root" "$mirror"
  touch "$root/.complete"
fi
grep -q ^user: "$root/etc/passwd" || chroot "$root" useradd --create-home user

# The network as this machine reaches it.
certificates=/etc/ssl/certs/ca-certificates.crt
cp /etc/hosts /etc/resolv.conf "$root/etc"
cp "${SSL_CERT_FILE:-$certificates}" "$root$certificates"
mapfile -t settings < <(env | grep -iE '^((https?|no)_proxy|PIP_INDEX_URL|PIP_DEFAULT_TIMEOUT)=')
for name in index-url proxy; do
  if value=$("${PYTHON:-python3}" -m pip config get "global.$name" 2>/dev/null); then
    name=${name^^}
    settings=("PIP_${name/-/_}=$value" "${settings[@]}")
  fi
done

# The working tree as git sees it, with its times. What earlier runs built stays.
checkout=$root/home/user/pyneedle
mkdir -p "$checkout"
find "$checkout" -mindepth 1 -maxdepth 1 ! -name build ! -name .venv -exec rm -rf {} +
git ls-files -z --cached --others --exclude-standard |
  tar --create --null --files-from=- --ignore-failed-read | tar --extract --directory="$checkout"
chroot "$root" chown -R user: /home/user/pyneedle

mount --types proc proc "$root/proc"
mount --rbind /sys "$root/sys"
mount --rbind /dev "$root/dev"
exec chroot --userspec=user:user "$root" env --ignore-environment --chdir=/home/user/pyneedle \
  HOME=/home/user PATH=/usr/bin:/bin LANG=C.UTF-8 "${settings[@]}" \
  SSL_CERT_FILE=$certificates PIP_CERT=$certificates PYNEEDLE_NVIDIA="${PYNEEDLE_NVIDIA:-1}" \
  tools/in_bare_root.sh "$@"
