#!/bin/sh
# Makes the tests' certificates and keys with OpenSSL 3. They protect nothing.
set -eu
cd "$(dirname "$0")"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# usage: sign NAME KEY ISSUER EXTENSION...      Prints the certificate.
sign() {
  name=$1 key=$2 issuer=$3
  shift 3
  printf '%s\n' "$@" >"$scratch/extensions"
  openssl req -new -key "$key" -subj "/CN=$name" | openssl x509 -req -days 36500 -extfile "$scratch/extensions" \
    -CA "$scratch/$issuer.crt" -CAkey "$scratch/$issuer.key" 2>/dev/null
}

for ca in root upper lower; do openssl genrsa -out "$scratch/$ca.key" 4096; done
openssl req -x509 -key "$scratch/root.key" -subj /CN=root -days 36500 | tee ca.crt >"$scratch/root.crt"
sign upper "$scratch/upper.key" root basicConstraints=critical,CA:TRUE >"$scratch/upper.crt"
sign lower "$scratch/lower.key" upper basicConstraints=critical,CA:TRUE >"$scratch/lower.crt"
cat "$scratch/lower.crt" "$scratch/upper.crt" >intermediates.crt

openssl genrsa -traditional -out rsa.pkcs1.key 2048
openssl ecparam -genkey -name prime256v1 -out p256.sec1.key
openssl ecparam -genkey -name secp384r1 -noout -out p384.sec1.key
openssl ecparam -genkey -name secp521r1 -noout -out p521.sec1.key
openssl genpkey -algorithm ed25519 -out ed25519.pkcs8.key
for key in rsa.pkcs1 p256.sec1 p384.sec1 ed25519.pkcs8; do
  kind=${key%.*}
  sign "$kind" "$key.key" lower subjectAltName=DNS:db.example,URI:spiffe://example/db,IP:127.0.0.1 \
    extendedKeyUsage=serverAuth,clientAuth >"$kind.crt"
done
for key in rsa.pkcs1 p256.sec1; do openssl pkey -in "$key.key" -out "${key%.*}.pkcs8.key"; done
openssl pkey -in p256.sec1.key -aes128 -passout pass:secret -out encrypted.pkcs8.key
openssl ec -in p256.sec1.key -aes128 -passout pass:secret -out encrypted.sec1.key 2>/dev/null

# What a PFX file of Windows becomes: one file, with text before each block.
openssl pkcs12 -export -keyex -name db -in rsa.crt -inkey rsa.pkcs1.key -certfile intermediates.crt -passout pass: |
  openssl pkcs12 -noenc -passin pass: -out exported.pem
