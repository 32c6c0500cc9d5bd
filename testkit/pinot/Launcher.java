import java.util.HashMap;
import java.util.Map;
import org.apache.pinot.broker.broker.helix.HelixBrokerStarter;
import org.apache.pinot.controller.ControllerStarter;
import org.apache.pinot.query.runtime.operator.factory.QueryOperatorFactoryProvider;
import org.apache.pinot.spi.env.PinotConfiguration;
import org.apache.pinot.spi.services.ServiceStartable;

/** Starts one part of Pinot: {@code Launcher controller|broker SETTING=VALUE...}. */
public final class Launcher {
  private Launcher() {}

  /** A broker whose multi-stage engine is not on the class path. */
  private static final class Broker extends HelixBrokerStarter {
    @Override
    protected QueryOperatorFactoryProvider createQueryOperatorFactoryProvider(
        PinotConfiguration settings) {
      return new QueryOperatorFactoryProvider() {};
    }
  }

  public static void main(String[] args) {
    try {
      Map<String, Object> settings = new HashMap<>();
      settings.put("pinot.multistage.engine.enabled", "false");
      for (int i = 1; i < args.length; i++) {
        String[] setting = args[i].split("=", 2);
        settings.put(setting[0], setting[1]);
      }
      ServiceStartable part =
          switch (args[0]) {
            case "controller" -> new ControllerStarter();
            case "broker" -> new Broker();
            default -> throw new IllegalArgumentException("no such part of Pinot: " + args[0]);
          };
      part.init(new PinotConfiguration(settings));
      part.start();
      System.out.println(args[0] + " has started");
    } catch (Throwable failure) {
      // Pinot's threads would keep a half-started process alive.
      failure.printStackTrace();
      System.exit(1);
    }
  }
}
