import java.util.Scanner;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryOneTime;

/** Takes a server and a path, and answers each line of "try", "lock" or "unlock" with a line. */
public class CuratorMutex {
    public static void main(String[] args) throws Exception {
        try (CuratorFramework client = CuratorFrameworkFactory.newClient(args[0], new RetryOneTime(100))) {
            client.start();
            InterProcessMutex mutex = new InterProcessMutex(client, args[1]);
            for (Scanner input = new Scanner(System.in); input.hasNextLine(); ) {
                String command = input.nextLine();
                if (command.equals("unlock")) {
                    mutex.release();
                    System.out.println("free");
                } else {
                    boolean held = mutex.acquire(command.equals("try") ? 0 : 60, TimeUnit.SECONDS);
                    System.out.println(held ? "held" : "busy");
                }
            }
        }
    }
}
