import java.io.File;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.zookeeper.ZooDefs;
import org.apache.zookeeper.server.DataTree;
import org.apache.zookeeper.server.persistence.FileTxnSnapLog;

/** Writes a snapshot in which /locks/n has two sequence numbers left, and zxids are past 2^53. */
public class NearOverflow {
    public static void main(String[] args) throws Exception {
        DataTree tree = new DataTree();
        for (String path : new String[] {"/locks", "/locks/n"}) {
            tree.createNode(path, new byte[0], ZooDefs.Ids.OPEN_ACL_UNSAFE, 0, -1, 1, 0);
        }
        tree.getNode("/locks/n").stat.setCversion(Integer.MAX_VALUE - 2);
        tree.lastProcessedZxid = 1L << 54;
        File dir = new File(args[0]);
        new FileTxnSnapLog(dir, dir).save(tree, new ConcurrentHashMap<>(), true);
    }
}
