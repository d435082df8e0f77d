import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** What some managed services do. */
public class NoSegmentMs implements CreateTopicPolicy {
    public void validate(RequestMetadata request) {
        if (request.configs().containsKey("segment.ms")) {
            throw new PolicyViolationException("segment.ms cannot be set");
        }
    }

    public void configure(Map<String, ?> configs) {}

    public void close() {}
}
