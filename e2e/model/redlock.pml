/*
 * Redlock as package backend/redlock has it, on three nodes. Each step names the code
 * that it stands for. docs/testing.md says what is left out.
 *
 * A client asks the nodes one at a time, in any order, between any steps of the others.
 * It may leave a node out or stop at any point, as when a message is lost.
 *
 * -DCLIENTS=n  how many clients make one attempt each
 * -DONCE       they record a result instead. This counts on nothing but distinct
 *              tokens: any of them may believe that it holds the lock.
 * -DNO_...     takes one safeguard away
 */

#define NODES 3
#define MAJORITY 2
#define DISPUTED 9

#define max(a, b) (a > b -> a : b)
#define mask(n) (1 << n)
#define ALL 7

typedef Result { byte value; byte ballot; bool accepted }

/* The nodes. */
byte vote[NODES];  /* the client that has its lock, from 1 */
byte top[NODES];   /* the highest token that it has stored, or its floor */
bool epoch[NODES];
bool forgetful;    /* node 0, which stands for any one, has restarted and has no vote */
Result result[NODES];
byte promise[NODES];

/* What the checks need. */
byte lapsed;    /* a bit for each client whose lease is over, or would be */
byte holding;   /* a bit for each client that has won */
byte lastToken;
byte shown;     /* the result that some caller was given */

#define voting(n) (n != 0 || !forgetful)

/* poll.go: a node that was not asked yet. */
inline choose() {
	if
	:: !(asked & 1) -> n = 0
	:: !(asked & 2) -> n = 1
	:: !(asked & 4) -> n = 2
	fi;
	asked = asked | mask(n);
	epoch[n] = epoch[n] || known /* node.lua */
}

/* poll.take: answers count together only within one epoch. */
#ifdef NO_EPOCH
#define counts(n) true
#else
#define counts(n) (epoch[n] == known)
#endif

#ifdef NO_DEADLINE_FROM_SENDING
#define tries true
#else
#define tries !(lapsed & mask(id))
#endif

proctype client(byte id) {
	byte n, asked, yes, good, token = 1, highest, vouching, voted;
	bool known, second;
	byte blank, alike;
	Result latest;

	known = epoch[1];

#ifndef ONCE
	/* vote.go, elect. The first token is the lowest: the clocks may say anything. */
	do
	:: atomic { asked != ALL && good < MAJORITY && tries ->
		choose();
		if
		:: voting(n) && (vote[n] == 0 || vote[n] == id) -> /* claims.lua, vote */
			if
			:: counts(n) ->
				yes++;
				voted = voted | mask(n);
				highest = max(highest, top[n]);
#ifdef NO_TOKEN_CHECK
				good++
#else
				good = good + (top[n] < token || vote[n] == id && (vouching & mask(n)) -> 1 : 0)
#endif
			:: else
			fi;
			vote[n] = id;
			top[n] = max(top[n], token)
		:: else
		fi;
		n = 0
	}
	:: atomic { good < MAJORITY && yes >= MAJORITY && !second && tries -> /* once more, above what they knew */
		second = true; token = max(highest, token) + 1; vouching = voted;
		asked = 0; yes = 0; good = 0; voted = 0; highest = 0
	}
	:: atomic { good >= MAJORITY ->
#ifdef NO_DEADLINE_FROM_SENDING
		lapsed = lapsed & ~mask(id);
#endif
		holding = holding | mask(id);
		if
		:: !(lapsed & mask(id)) ->
			assert((holding & ~lapsed) == mask(id));
			assert(token > lastToken);
			lastToken = token
		:: else
		fi;
		asked = 0; yes = 0; good = 0; voted = 0; highest = 0; vouching = 0; second = false;
		break
	}
	od;

#else
	/* record.go, settle; records.lua, prepare */
	token = id;
#define heeds(n) (voting(n) && token >= result[n].ballot && token >= promise[n])
	do
	:: atomic { asked != ALL && yes < MAJORITY && alike < MAJORITY ->
		choose();
		if
		:: voting(n) && counts(n) ->
			yes = yes + (heeds(n) -> 1 : 0);
			blank = blank + (heeds(n) && result[n].value == 0 -> 1 : 0);
			if
			:: result[n].ballot > latest.ballot ->
				latest.value = result[n].value; latest.ballot = result[n].ballot; alike = result[n].accepted
			:: result[n].ballot == latest.ballot && result[n].value != 0 -> alike = alike + result[n].accepted
			:: else
			fi
		:: else
		fi;
#ifndef NO_PROMISE
		promise[n] = (heeds(n) -> token : promise[n]);
#endif
		n = 0
	}
	:: atomic { alike >= MAJORITY -> goto chosen }
	:: atomic { alike < MAJORITY && yes >= MAJORITY ->
#ifdef NO_ADOPTION
		latest.value = id;
#else
		latest.value = (blank >= MAJORITY -> id : latest.value);
#endif
		asked = 0; yes = 0; blank = 0; alike = 0; latest.ballot = 0;
		break
	}
	od;

	/* records.lua, accept */
	do
	:: atomic { asked != ALL && yes < MAJORITY ->
		choose();
		if
		:: heeds(n) && counts(n) ->
			result[n].value = latest.value; result[n].ballot = token; result[n].accepted = true; promise[n] = 0;
			yes++
		:: else
		fi;
		n = 0
	}
	:: yes >= MAJORITY -> break
	od;
chosen:
	atomic {
		assert(shown == 0 || shown == latest.value);
		shown = latest.value
	}
#endif
}

/* A vote expires, is released or is undone. By G6 its lease is over by then. */
inline expire(n) {
	lapsed = lapsed | (vote[n] == DISPUTED -> disputants : mask(vote[n]));
	vote[n] = 0
}

byte disputants;

active proctype time() {
	do
	:: d_step { vote[0] != 0 -> expire(0) }
	:: d_step { vote[1] != 0 -> expire(1) }
	:: d_step { vote[2] != 0 -> expire(2) }
	od
}

/* Node 0 restarts empty, and a client refills it: refill.go and copy.go. */
active proctype restart() {
	byte floor, seen, other, barred;
	Result latest;

	d_step {
		vote[0] = 0; top[0] = 0; promise[0] = 0;
		result[0].value = 0; result[0].ballot = 0; result[0].accepted = false;
#ifndef NO_REFILL
		forgetful = true
#endif
	}
	forgetful;

	/* surveyNodes, in a new epoch */
	d_step { epoch[0] = true; epoch[1] = true; floor = top[1] }
	d_step { epoch[2] = true; floor = max(floor, top[2]) }

	/* copyLocks: a claim on either node may have had the vote that is gone. */
#ifndef NO_LOCK_COPY
	seen = vote[1];
	d_step {
		other = vote[2];
		disputants = (seen != 0 && other != 0 && seen != other -> mask(seen) | mask(other) : 0);
		vote[0] = (disputants != 0 -> DISPUTED : max(seen, other));
		seen = 0; other = 0
	}
#endif

#if defined(ONCE) && !defined(NO_RESULT_COPY)
	/* copyResults; records.lua, learn and remind */
	d_step { latest.value = result[1].value; latest.ballot = result[1].ballot; latest.accepted = result[1].accepted; barred = promise[1] }
	d_step {
		result[0].accepted = latest.accepted && result[2].accepted && result[2].ballot == latest.ballot;
		result[0].value = (result[2].ballot > latest.ballot -> result[2].value : latest.value);
		result[0].ballot = max(result[2].ballot, latest.ballot);
		promise[0] = max(barred, promise[2]);
		latest.value = 0; latest.ballot = 0; latest.accepted = false; barred = 0
	}
#endif

	/* node.lua, admit */
	d_step {
#ifndef NO_FLOOR
		top[0] = floor;
#endif
		forgetful = false; floor = 0
	}
}

init {
	byte id;
	atomic {
		for (id : 1 .. CLIENTS) { run client(id) }
	}
}
