package org.apache.zookeeper.common;

import java.util.Date;

/** Takes the place of the server's one source of time, with a wall clock that is an hour ahead. */
public class Time {
    public static long currentElapsedTime() {
        return System.nanoTime() / 1_000_000;
    }

    public static long currentWallTime() {
        return System.currentTimeMillis() + 3_600_000;
    }

    public static Date elapsedTimeToDate(long elapsed) {
        return new Date(currentWallTime() - (currentElapsedTime() - elapsed));
    }
}
