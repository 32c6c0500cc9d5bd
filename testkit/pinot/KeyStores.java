import java.io.InputStream;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyFactory;
import java.security.KeyStore;
import java.security.PrivateKey;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.security.spec.PKCS8EncodedKeySpec;
import java.util.Base64;

/**
 * Turns a folder's {@code tls.crt}, {@code tls.key} and {@code ca.crt} into the {@code keys.p12}
 * and {@code trust.p12} that Pinot reads: {@code KeyStores FOLDER PASSWORD}.
 */
public final class KeyStores {
  private KeyStores() {}

  public static void main(String[] args) throws Exception {
    Path folder = Path.of(args[0]);
    char[] password = args[1].toCharArray();

    String pem = Files.readString(folder.resolve("tls.key")).replaceAll("-----.*-----", "");
    var encoded = new PKCS8EncodedKeySpec(Base64.getMimeDecoder().decode(pem));
    PrivateKey key = KeyFactory.getInstance("EC").generatePrivate(encoded);
    Certificate[] chain = {certificate(folder.resolve("tls.crt"))};
    var protection = new KeyStore.PasswordProtection(password);
    write(folder.resolve("keys.p12"), password, new KeyStore.PrivateKeyEntry(key, chain), protection);

    var authority = new KeyStore.TrustedCertificateEntry(certificate(folder.resolve("ca.crt")));
    write(folder.resolve("trust.p12"), password, authority, null);
  }

  private static Certificate certificate(Path file) throws Exception {
    try (InputStream in = Files.newInputStream(file)) {
      return CertificateFactory.getInstance("X.509").generateCertificate(in);
    }
  }

  private static void write(
      Path file, char[] password, KeyStore.Entry entry, KeyStore.ProtectionParameter protection)
      throws Exception {
    KeyStore store = KeyStore.getInstance("PKCS12");
    store.load(null, null);
    store.setEntry("only", entry, protection);
    try (OutputStream out = Files.newOutputStream(file)) {
      store.store(out, password);
    }
  }
}
